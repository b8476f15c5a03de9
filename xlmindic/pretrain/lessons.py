"""A student's texts, packed into rows beside the vectors that it should give for them."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xlmindic.pretrain.batches import permute
from xlmindic.pretrain.teacher import unit_rows
from xlmindic.tokenizer.base import Tokenizer

_FITTED_ON = 2000  # texts of each lesson


@dataclass(frozen=True)
class Lesson:
    language: str
    kind: str  # sentences, words, translations or held_out
    texts: Sequence[str]  # as the student reads them
    vectors: np.ndarray

    @property
    def is_held_out(self) -> bool:
        return self.kind == "held_out"


def in_students_space(
    lessons: Sequence[Lesson],
    width: int,
    own_vectors: Callable[[Sequence[str]], np.ndarray] | None,
    agreed: Callable[[np.ndarray], np.ndarray],
) -> list[Lesson]:
    """Centred in each language, so that none is spent on telling them apart, and cut to `width` by PCA.

    They are then turned to lie nearest to a trained student's `own_vectors` (orthogonal Procrustes).
    """
    means = {(each.language, each.kind): each.vectors.mean(0, dtype=np.float32) for each in lessons}

    def centred(lesson: Lesson, rows: slice = slice(None)) -> np.ndarray:
        usual = means.get((lesson.language, "sentences")) if lesson.is_held_out else None
        return lesson.vectors[rows] - (means[lesson.language, lesson.kind] if usual is None else usual)

    rows = [
        (each, slice(None, None, -(-len(each.texts) // _FITTED_ON)))
        for each in lessons
        if not each.is_held_out
    ]
    sample = np.concatenate([centred(*each) for each in rows])
    directions = np.linalg.eigh(sample.T @ sample)[1][:, ::-1][:, :width]
    projection = np.pad(directions, [(0, 0), (0, width - directions.shape[1])])
    if own_vectors:
        own = own_vectors([text for each, some in rows for text in each.texts[some][::10]])
        taught = np.concatenate([centred(*each)[::10] for each in rows]) @ projection
        left, _, right = np.linalg.svd(taught.T @ own)
        projection = projection @ left @ right
    projection = agreed(projection)
    return [replace(each, vectors=(centred(each) @ projection).astype(np.float16)) for each in lessons]


class LessonRows(NamedTuple):
    """`ids` and `documents` are as in `Rows`. `targets` is [rows, texts, width], of length 1 or else 0."""

    ids: Any
    documents: Any
    targets: Any


def texts_in_row(length: int) -> int:
    """At most. A word of two pieces has four tokens, with the special ones."""
    return length // 4


class _Packed:
    """Texts in rows. Each row holds the same texts in every pass."""

    def __init__(self, lessons: Sequence[Lesson], tokenizer: Tokenizer, prompt: str, length: int):
        encoded = [tokenizer.encode_flat([prompt + text for text in each.texts]) for each in lessons]
        sizes = np.concatenate([np.diff(ends, prepend=0) for _, ends in encoded])
        self._ids, self._starts = np.concatenate([ids for ids, _ in encoded]), sizes.cumsum() - sizes
        self._sizes, self.cut = np.minimum(sizes, length - 2), int((sizes > length - 2).sum())
        self._vectors = np.concatenate([each.vectors for each in lessons])
        self._special, self._length = tokenizer.special, length
        self._order = np.random.default_rng(0).permutation(len(sizes))
        ends, self._firsts = [0, *(self._sizes[self._order] + 2).cumsum().tolist()], [0]
        while (first := self._firsts[-1]) < len(sizes):
            fitting = bisect.bisect(ends, ends[first] + length) - 1
            self._firsts.append(min(fitting, first + texts_in_row(length)))

    def __len__(self) -> int:
        return len(self._firsts) - 1

    def rows(self, numbers: Sequence[int]) -> LessonRows:
        """A number past the last gives a row of padding."""
        shape, special = (len(numbers), self._length), self._special
        ids, documents = np.full(shape, special.pad, np.int32), np.zeros(shape, np.int32)
        targets = np.zeros((len(numbers), texts_in_row(self._length), self._vectors.shape[1]), np.float32)
        for row, number in enumerate(numbers):
            if number >= len(self):
                continue
            texts = self._order[self._firsts[number] : self._firsts[number + 1]]
            sizes = self._sizes[texts] + 2
            ends, text = sizes.cumsum(), np.repeat(np.arange(len(texts)), sizes)
            sources = np.arange(ends[-1]) + (self._starts[texts] - (ends - sizes) - 1)[text]
            ids[row, : ends[-1]], documents[row, : ends[-1]] = self._ids.take(sources, mode="clip"), text + 1
            ids[row, ends - sizes], ids[row, ends - 1] = special.cls, special.sep
            targets[row, : len(texts)] = unit_rows(self._vectors[texts].astype(np.float32))
        return LessonRows(ids, documents, targets)


class PackedLessons:
    """The loop reads it as it reads a `PackedCorpus`."""

    def __init__(self, lessons: Sequence[Lesson], tokenizer: Tokenizer, prompt: str, length: int):
        self._train = _Packed([each for each in lessons if not each.is_held_out], tokenizer, prompt, length)
        self._held_out = {
            each.language: _Packed([each], tokenizer, prompt, length) for each in lessons if each.is_held_out
        }
        self.languages, self.rows_in_pass, self.cut = (
            sorted(self._held_out),
            len(self._train),
            self._train.cut,
        )

    def training_rows(self, seed: int, numbers: Sequence[int]) -> LessonRows:
        turns = (divmod(number, len(self._train)) for number in numbers)
        return self._train.rows(
            [permute(index, len(self._train), (seed, 0, epoch)) for epoch, index in turns]
        )

    def held_out_count(self, language: str, limit: int) -> int:
        return min(len(self._held_out[language]), limit)

    def held_out_rows(self, language: str, limit: int, numbers: Sequence[int]) -> LessonRows:
        own = self._held_out[language]
        return own.rows([number if number < limit else len(own) for number in numbers])
