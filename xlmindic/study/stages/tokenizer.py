"""Train a tokenizer, or copy a starting model's."""

from typing import ClassVar

from xlmindic.core.done import Reader
from xlmindic.corpus.clean import tokenizer_sample
from xlmindic.store.locks import locked
from xlmindic.study import text
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Key, Stage, Work
from xlmindic.tokenizer.base import Tokenizer


class TrainTokenizer(Stage):
    milestone, needs, reads, version = Milestone.tokenizer, ("corpus",), Reads.corpus, 1
    files: ClassVar = {r"_shared/tokenizer-.*": ("tokenizers", "the models were trained with them")}

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        return arm.tokenizer_folder.name

    def key(self, job: Job, arm: ArmInputs) -> Key:
        return {"tokenizer": text.shared_folders(arm)["tokenizer"]}

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        folder = (key or reader.read(arm.run.arm(arm.name))).get("tokenizer")
        return not (folder and reader.is_whole(Tokenizer.record(arm.run.path / folder)))

    def run(self, work: Work) -> None:
        from xlmindic.tokenizer.train import train_tokenizer

        arm = work.arms[0]
        folder, settings = arm.tokenizer_folder, arm.config.tokenizer
        if Tokenizer.record(folder).is_whole():
            return
        with locked(arm.run.lock(folder.name), "the tokenizer", wait=True):
            if Tokenizer.record(folder).is_whole():  # by the job that was waited for
                return
            if arm.start:
                arm.start.tokenizer.save(folder)
            else:
                sample = tokenizer_sample(text.cleaned_text(arm), settings)
                train_tokenizer(sample, arm.pipeline, settings, folder, arm.transliterated_view)
