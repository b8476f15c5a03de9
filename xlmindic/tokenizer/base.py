"""What the rest of the product asks of a tokenizer, whether it is ours or from the Hub."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlmindic.core.done import Record
from xlmindic.core.files import AnyPath, as_path
from xlmindic.text.pipeline import Pipeline


@dataclass(frozen=True)
class SpecialIds:
    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


class Tokenizer(ABC):
    """Takes text as people write it. The model's normaliser and scheme are applied inside, always.

    A tokenizer can be pickled, for worker processes.
    """

    special: SpecialIds
    pipeline: Pipeline | None = None  # None for a Hub tokenizer that reads text as it is
    compiled: Pipeline | None = None  # the one that an export of ours applies inside tokenizer.json
    is_published = False  # read from a checkpoint that was trained behind no pipeline of ours
    marks_restored = False  # its files say to delete the vowel signs, and we keep them

    def as_read(self, text: str) -> str:
        """What is looked up in the vocabulary, of text that has been through the pipeline."""
        return text

    @property
    @abstractmethod
    def pieces(self) -> Sequence[str]:
        """The vocabulary, by id."""

    @property
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """JSON that changes whenever the ids could: the text pipeline and a digest of the vocabulary."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Ids for each text, without [CLS] and [SEP], never truncated."""

    @abstractmethod
    def word_starts(self) -> np.ndarray:
        """For each id, whether its piece begins a word."""

    @staticmethod
    def record(folder: AnyPath, kind: str = "tokenizer") -> Record:
        """What `save` writes last. Its path is the same for every kind."""
        remedy = f"Restore it from a copy, or delete {folder} and run the command that made it again."
        return Record(as_path(folder) / "manifest.json", kind, remedy=remedy)

    def save(self, folder: AnyPath) -> None:
        """For a tokenizer that a run folder keeps."""
        raise NotImplementedError

    def with_pipeline(self, pipeline: Pipeline) -> "Tokenizer":
        """The same vocabulary behind another pipeline."""
        raise NotImplementedError

    def decode(self, ids: Sequence[int]) -> str:
        """The text as the pipeline left it, without what was unknown."""
        raise NotImplementedError

    def encode_flat(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The texts' ids end to end, and where each text ends."""
        ids = self.encode(texts)
        return np.fromiter(itertools.chain.from_iterable(ids), np.int64), np.cumsum(list(map(len, ids)))

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """Ids for each word alone, as it would be encoded after a space. A word may give none."""
        return self.encode(words)

    def encode_first_words(self, words: Sequence[str]) -> list[list[int]]:
        """The same, for words that each begin a text."""
        return self.encode_words(words)

    def encode_marked(self, text: str) -> list[int]:
        """As transformers reads the export: a special token's name, such as [MASK], is that token."""
        raise NotImplementedError

    def spell(self, ids: Sequence[int], with_special: bool = True) -> str:
        """As transformers decodes from the export."""
        raise NotImplementedError

    def _split_at_special(self, text: str) -> list[str]:
        """Stretches of text, with the name of a special token between each two."""
        names = (re.escape(self.pieces[number]) for number in vars(self.special).values() if number >= 0)
        return re.split(f"({'|'.join(names)})", text)

    def frame(self, first: Sequence[int], second: Sequence[int] | None = None) -> tuple[list[int], list[int]]:
        """The model's input for one text or a pair: ids with the special tokens, and segment ids."""
        head = [self.special.cls, *first, self.special.sep]
        tail = [] if second is None else [*second, self.special.sep]
        return head + tail, [0] * len(head) + [1] * len(tail)

    @property
    def vocab_size(self) -> int:
        return len(self.pieces)
