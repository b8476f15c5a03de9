"""Clean the text that arms share, and tell what their schemes convert of it."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from xlmindic.core.done import Reader, Record
from xlmindic.corpus import slices
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.study import text
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Key, Slots, Stage, Work


class Corpus(Stage):
    milestone, needs, reads = Milestone.corpus, ("clean",), Reads.corpus
    files: ClassVar = {
        r"_shared/corpus-.*": ("cleaned text", "its sources may be gone, and export checks on it")
    }

    def jobs_of(self, arm: ArmPlan) -> Iterable[Job]:
        return [Job(self.name, [arm.name])] if arm.has_text else []

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        return arm.corpus_folder.name

    def jobs(self, arms: Sequence[Any], slots: Slots) -> list[Job]:
        busy = {arm.name for arm in arms if slots and _has_much_to_clean(arm)}
        jobs = super().jobs(arms, slots)
        return [dataclasses.replace(job, wants_every_core=job.arms[0] in busy) for job in jobs]

    def key(self, job: Job, arm: ArmInputs) -> Key:
        return {"sources": arm.sources}

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        if not reader.is_done(listed := _sources(arm), **key):
            return 1
        folder = arm.run.shared("corpus", reader.read(listed).get("sources"))
        return not reader.is_done(CleanCorpus.record(folder))

    def run(self, work: Work) -> None:
        from xlmindic.study.scheme_coverage import check_schemes, tell_conversions

        text.make_corpus(work.arms[0])
        for arm in work.arms:
            if not _sources(arm).is_done(sources=arm.sources):
                _sources(arm).write(sources=arm.sources)
        tell_conversions(check_schemes(work.study, work.arms))


def _sources(arm: ArmPlan) -> Record:
    return arm.run.sources(arm.config.corpus, arm.config.languages, arm.config.data)


def _has_much_to_clean(arm: ArmInputs) -> bool:
    """Of the small languages, which have no jobs of their own."""
    if not arm.text or CleanCorpus.record(arm.corpus_folder).is_done():
        return False
    small = [size for size in arm.text.text_bytes().values() if size <= slices.SMALLEST_BYTES]
    return sum(small) > slices.SMALLEST_BYTES
