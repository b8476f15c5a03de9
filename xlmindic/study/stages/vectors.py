"""Compute the teacher's vectors for one language, once for all the arms and seeds that learn from them."""

from collections.abc import Iterable

from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import FILES, Reader
from xlmindic.store.locks import locked
from xlmindic.study import teaching
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Key, Stage, Work


class Vectors(Stage):
    milestone, needs, reads, hosts = Milestone.pretrain, ("corpus", "teacher"), Reads.corpus, "any"

    def title(self, job: Job) -> tuple[str, str]:
        return self.name, str(job.language)

    def jobs_of(self, arm: ArmPlan) -> Iterable[Job]:
        if not (distil := arm.config.distil):
            return []
        names = [*sorted(arm.config.languages), *[teaching.TRANSLATIONS] * bool(distil.parallel)]
        return [Job(self.name, [arm.name], language=name, on_accelerator=True) for name in names]

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        return job.language, fingerprint([teaching.key(arm), teaching.settings(arm)])

    def key(self, job: Job, arm: ArmInputs) -> Key:
        return teaching.key(arm)

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        record = arm.run.teaching(arm.name, str(job.language))
        return not reader.is_done(record, **key, settings=teaching.settings(arm))

    def run(self, work: Work) -> None:
        """While a student is still to be trained, its parts are looked at again, for damage."""
        first, language = work.arms[0], str(work.job.language)
        if any(arm.will_train or self.left(work.job, arm, teaching.key(arm), FILES) for arm in work.arms):
            with locked(
                first.run.lock(f"{teaching.vectors_folder(first).name}-{language}"), "the teacher", wait=True
            ):
                parts = teaching.teach(first, language)
            for arm in work.arms:
                record = arm.run.teaching(arm.name, language)
                record.write(**teaching.key(arm), settings=teaching.settings(arm), parts=parts)
