"""Find the duplicates and the held-out part of one large language, where jobs run side by side."""

import dataclasses
from collections.abc import Sequence

from xlmindic.core.done import FILES, Reader
from xlmindic.corpus.clean import clean_language
from xlmindic.study.arm import ArmInputs
from xlmindic.study.milestone import Milestone
from xlmindic.study.stage import Job, Slots, Stage, Work
from xlmindic.study.stages.filter import corpus_inputs, language_files, large_languages


class Clean(Stage):
    milestone, needs = Milestone.corpus, ("filter",)

    def jobs(self, arms: Sequence[ArmInputs], slots: Slots) -> list[Job]:
        return [
            dataclasses.replace(job, kind=self.name, wants_every_core=not own)
            for job, own in large_languages(arms, slots)
        ]

    def left_of_all(self, job: Job, arms: Sequence[ArmInputs], reader: Reader = FILES) -> float:
        return not language_files(job, arms[0]).is_clean()

    def run(self, work: Work) -> None:
        clean_language(str(work.job.language), *corpus_inputs(work))
