"""Encode the corpus, list what the arm trains on, and warn of what its tokenizer loses."""

from typing import ClassVar

from xlmindic.core import progress
from xlmindic.core.done import FILES, Reader
from xlmindic.corpus.encode import encode_corpus
from xlmindic.store.locks import locked
from xlmindic.study import text
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone
from xlmindic.study.stage import Job, Key, Stage, Work


class Shards(Stage):
    milestone, needs = Milestone.tokenizer, ("corpus", "tokenizer", "encode")
    files: ClassVar = {
        r"_shared/shards-.*": (
            "shards and their counts",
            "unfinished models read them; the report, the counts",
        )
    }

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        return arm.shards_folder.name

    def key(self, job: Job, arm: ArmInputs) -> Key:
        return text.shared_folders(arm)

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        listed = arm.run.arm(arm.name)
        return not (reader.is_done(listed, **key) and text.has_shards(arm, reader.read(listed), reader))

    def run(self, work: Work) -> None:
        from xlmindic.study.pretraining import tell_passes
        from xlmindic.study.scheme_coverage import check_schemes, tell_conversions
        from xlmindic.study.tokenizer_warnings import arm_warnings

        if not work.arms[0].text:  # or the corpus's job has told of them
            tell_conversions(check_schemes(work.study, work.arms))
        for arm in work.arms:
            if not text.has_shards(arm, folders := text.shared_folders(arm), FILES):
                with locked(arm.run.lock(arm.tokenizer_folder.name), "the tokenizer", wait=True):
                    for tokenizer, folder in text.forms(arm):
                        encode_corpus(text.cleaned_text(arm), tokenizer, folder)
            arm.run.arm(arm.name).write(**folders)
            for warning in arm_warnings(arm):
                progress.warn(warning)
            if arm.config.mlm_steps and arm.will_train:
                tell_passes(arm)
