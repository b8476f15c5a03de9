"""Train a tokenizer, or copy a starting model's."""

from typing import ClassVar

from xlmindic.core.done import Reader
from xlmindic.corpus.clean import CleanCorpus, sampling_rates
from xlmindic.study import text
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Key, Stage, Work
from xlmindic.tokenizer.base import Tokenizer


class TrainTokenizer(Stage):
    milestone, needs, reads, version = Milestone.tokenizer, ("corpus",), Reads.corpus, 2
    files: ClassVar = {r"_shared/tokenizer-.*": ("tokenizers", "the models were trained with them")}

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        return arm.tokenizer_folder.name

    def key(self, job: Job, arm: ArmInputs) -> Key:
        return {"tokenizer": text.shared_folders(arm)["tokenizer"]}

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        folder = (key or reader.read(arm.run.arm(arm.name))).get("tokenizer")
        return not (folder and reader.is_whole(Tokenizer.record(arm.run.path / folder)))

    def is_as_before(self, arm: ArmInputs) -> bool:
        """Version 1 took a line that counts twice for two lines, when it looked for repeated words."""
        if arm.start or arm.config.tokenizer.temperature == 1:
            return True
        is_cleaned = CleanCorpus.record(arm.corpus_folder).is_done()
        return is_cleaned and max(sampling_rates(text.cleaned_text(arm), arm.config.tokenizer).values()) <= 1

    def run(self, work: Work) -> None:
        text.make_tokenizer(work.arms[0])
