"""The stages of a study, in order."""

import enum


class Stage(enum.StrEnum):
    corpus = "corpus"
    tokenizer = "tokenizer"
    pretrain = "pretrain"
    evaluate = "evaluate"
    geometry = "geometry"
    report = "report"

    def includes(self, other: "Stage") -> bool:
        """Whether a run until this stage does `other`."""
        order = list(Stage)
        return order.index(other) <= order.index(self)
