"""Normalise and filter a slice of a large language's text, where jobs run side by side."""

import dataclasses
from collections.abc import Iterator, Sequence

from upath import UPath

from xlmindic.core.done import FILES, Reader
from xlmindic.core.groups import group_by
from xlmindic.corpus import slices
from xlmindic.corpus.clean import (
    CleanCorpus,
    Origin,
    filter_slice,
)
from xlmindic.corpus.inputs import CorpusInputs, byte_limit
from xlmindic.corpus.language import LanguageFiles
from xlmindic.study.arm import ArmInputs
from xlmindic.study.milestone import Milestone
from xlmindic.study.stage import Job, Slots, Stage, Work


class Filter(Stage):
    milestone = Milestone.corpus

    def jobs(self, arms: Sequence[ArmInputs], slots: Slots) -> list[Job]:
        return [
            dataclasses.replace(job, shard=[at, len(own)], text=job.text | {"slice": each})
            for job, own in large_languages(arms, slots)
            for at, each in enumerate(own)
        ]

    def left_of_all(self, job: Job, arms: Sequence[ArmInputs], reader: Reader = FILES) -> float:
        return not language_files(job, arms[0]).slices.has(job.text["slice"])

    def run(self, work: Work) -> None:
        filter_slice(str(work.job.language), slices.Slice(*work.job.text["slice"]), *corpus_inputs(work))


def large_languages(arms: Sequence[ArmInputs], slots: Slots) -> Iterator[tuple[Job, list[slices.Slice]]]:
    """A job for each, with its slices if it has several. A small one is left to the corpus's own job."""
    readers = group_by((arm for arm in arms if slots != 0 and arm.text), lambda arm: arm.corpus_folder.name)
    for folder, (arm, *others) in readers.items():
        if not arm.text or CleanCorpus.record(arm.corpus_folder).is_done():
            continue
        for code, size in arm.text.text_bytes().items():
            if size > slices.SMALLEST_BYTES:
                where = {"folder": folder, "found": {code: arm.sources[code]}}
                job = Job("filter", [each.name for each in (arm, *others)], language=code, text=where)
                cap = byte_limit(arm.config.corpus.max_mb.get(code))
                own = slices.cut_slices(arm.text.files.feeds[code], cap)
                yield job, own if len(own) > 1 and not language_files(job, arm).is_clean() else []


def language_files(job: Job, arm: ArmInputs) -> LanguageFiles:
    assert arm.text
    return LanguageFiles(str(job.language), arm.text.files, arm.corpus_folder)


def corpus_inputs(work: Work) -> tuple[CorpusInputs, UPath]:
    """And the corpus's folder. Of hundreds of jobs, each looks at only its own language's files."""
    from xlmindic.store.input_copies import InputCopies
    from xlmindic.study.inputs import pinned_corpus

    arm, where = work.study.arms[work.job.arms[0]], work.job.text
    origin = Origin(pinned_corpus(arm.corpus, arm.data, InputCopies(work.run)), arm.data)
    return origin.inputs(where["found"]), work.run.path / "_shared" / where["folder"]
