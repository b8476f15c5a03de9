"""Encode a part of a large corpus, where jobs run side by side."""

import math
from collections.abc import Sequence

from xlmindic.core.done import FILES, Reader
from xlmindic.core.errors import XlmindicError
from xlmindic.core.groups import group_by
from xlmindic.corpus import slices
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.corpus.encode import encode_partition, is_partition_encoded
from xlmindic.study import text
from xlmindic.study.arm import ArmInputs
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Slots, Stage, Work

_ENCODED_BY_ONE_JOB, _MOST_JOBS = 1 << 30, 100


class Encode(Stage):
    milestone, needs, made_from, reads = (
        Milestone.tokenizer,
        ("corpus", "tokenizer"),
        "tokenizer",
        Reads.corpus,
    )

    def jobs(self, arms: Sequence[ArmInputs], slots: Slots) -> list[Job]:
        readers = group_by(
            (arm for arm in arms if slots != 0 and arm.text), lambda arm: arm.shards_folder.name
        )
        jobs = []
        for own in readers.values():
            size = 0 if all(map(_is_encoded, own)) else _text_bytes(own[0])
            count = slots or min(math.ceil(size / _ENCODED_BY_ONE_JOB), _MOST_JOBS)
            if size > slices.SMALLEST_BYTES and count > 1:
                jobs += [Job(self.name, [arm.name for arm in own], shard=[at, count]) for at in range(count)]
        return jobs

    def left_of_all(self, job: Job, arms: Sequence[ArmInputs], reader: Reader = FILES) -> float:
        if not CleanCorpus.record(arms[0].corpus_folder).is_done():
            return 1
        clean = text.cleaned_text(arms[0])
        return not all(is_partition_encoded(clean, *form, *job.shard or ()) for form in text.forms(arms[0]))

    def run(self, work: Work) -> None:
        for tokenizer, folder in text.forms(work.arms[0]):
            encode_partition(text.cleaned_text(work.arms[0]), tokenizer, folder, *work.job.shard or ())


def _is_encoded(arm: ArmInputs) -> bool:
    return text.has_shards(arm, text.shared_folders(arm), FILES)


def _text_bytes(arm: ArmInputs) -> float:
    assert arm.text
    try:
        return sum(arm.text.text_bytes().values())
    except XlmindicError:
        if not CleanCorpus.record(arm.corpus_folder).is_done():
            raise
        return sum(CleanCorpus.open(arm.corpus_folder).sizes().values())
