"""Find which of an arm's languages its teacher can read, before any time is spent on them."""

from collections.abc import Iterable
from typing import ClassVar

from xlmindic.core import progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import FILES, Reader
from xlmindic.study import teaching
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Key, Stage, Work


class Teacher(Stage):
    milestone, needs, reads = Milestone.tokenizer, ("corpus",), Reads.corpus
    files: ClassVar = {r"_shared/teach(er-|ing/).*": ("teachers' vectors", "only the teacher makes them")}

    def jobs_of(self, arm: ArmPlan) -> Iterable[Job]:
        return [Job(self.name, [arm.name])] if arm.config.distil else []

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        return fingerprint([teaching.key(arm), teaching.settings(arm)])

    def key(self, job: Job, arm: ArmInputs) -> Key:
        return teaching.key(arm)

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        return not reader.is_done(teaching.literacy_record(arm), **key, settings=teaching.settings(arm))

    def run(self, work: Work) -> None:
        if missing := [arm for arm in work.arms if self.left(work.job, arm, teaching.key(arm), FILES)]:
            found = teaching.check_teacher(missing[0])
            for arm in missing:
                teaching.literacy_record(arm).write(
                    **teaching.key(arm), settings=teaching.settings(arm), **found
                )
        for warning in teaching.teacher_warnings(work.arms[0]):
            progress.warn(warning)
