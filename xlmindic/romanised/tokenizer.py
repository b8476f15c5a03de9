"""A tokenizer, or a pipeline, that restores the native script first."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlmindic.core.done import Record
from xlmindic.core.files import AnyPath, as_path
from xlmindic.romanised.model import RomanisationModel
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.base import Tokenizer

if TYPE_CHECKING:
    from xlmindic.romanised.restore import Restorer

# A few Latin words in a native line are names and abbreviations, which a model knows as they are written.
_FEWEST_TYPED = 0.25


def _restored(restorer: "Restorer", texts: Sequence[str]) -> list[str]:
    return restorer.restore(texts, _FEWEST_TYPED)


def _record(folder: AnyPath) -> Record:
    return Record(as_path(folder) / "restoring.json", "restoring", Tokenizer.record(folder).remedy)


class Restoring(Tokenizer):
    """Words that are encoded one by one, as they are for tags and answers, are restored one by one."""

    def __init__(self, inner: Tokenizer, restorer: "Restorer"):
        self.inner, self.restorer = without_restoring(inner), restorer
        self.special, self.pipeline, self.compiled = inner.special, inner.pipeline, inner.compiled
        self.is_published, self.marks_restored = inner.is_published, inner.marks_restored

    @property
    def pieces(self) -> Sequence[str]:
        return self.inner.pieces

    @property
    def identity(self) -> dict[str, Any]:
        return self.inner.identity | {"restoring": self.restorer.identity}

    def save(self, folder: AnyPath) -> None:
        for number, model in enumerate(self.restorer.models):
            model.save(as_path(folder) / f"romanisation-{number}")
        _record(folder).write(models=len(self.restorer.models), keep_english=self.restorer.keep_english)
        self.inner.save(folder)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self.inner.encode(_restored(self.restorer, texts))

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        return self.inner.encode_words(_restored(self.restorer, words))

    def encode_first_words(self, words: Sequence[str]) -> list[list[int]]:
        return self.inner.encode_first_words(_restored(self.restorer, words))

    def encode_marked(self, text: str) -> list[int]:
        parts = self._split_at_special(text)
        parts[::2] = _restored(self.restorer, parts[::2])
        return self.inner.encode_marked("".join(parts))

    def with_pipeline(self, pipeline: Pipeline) -> "Restoring":
        return Restoring(self.inner.with_pipeline(pipeline), self.restorer)

    def as_read(self, text: str) -> str:
        return self.inner.as_read(text)

    def word_starts(self) -> np.ndarray:
        return self.inner.word_starts()

    def decode(self, ids: Sequence[int]) -> str:
        return self.inner.decode(ids)

    def spell(self, ids: Sequence[int], with_special: bool = True) -> str:
        return self.inner.spell(ids, with_special)

    def frame(self, first: Sequence[int], second: Sequence[int] | None = None) -> tuple[list[int], list[int]]:
        return self.inner.frame(first, second)


def without_restoring(tokenizer: Tokenizer) -> Tokenizer:
    return tokenizer.inner if isinstance(tokenizer, Restoring) else tokenizer


def as_saved(tokenizer: Tokenizer, folder: AnyPath) -> Tokenizer:
    """Behind the romanisations that this folder of a tokenizer has, if any."""
    if not (record := _record(folder)).exists():
        return tokenizer
    from xlmindic.romanised.restore import Restorer  # it loads numba

    stored = record.read()
    models = [RomanisationModel.load(as_path(folder) / f"romanisation-{n}") for n in range(stored["models"])]
    return Restoring(tokenizer, Restorer(models, stored["keep_english"]))


@dataclasses.dataclass(frozen=True)
class RestoringPipeline:
    """What an n-gram floor reads through."""

    pipeline: Pipeline
    restorer: "Restorer"

    def __call__(self, text: str) -> str:
        return self.pipeline(_restored(self.restorer, [text])[0])

    def record(self) -> dict[str, Any]:
        return self.pipeline.record() | {"restoring": self.restorer.identity}
