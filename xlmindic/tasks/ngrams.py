"""Texts as TF-IDF vectors of the character n-grams in their words, which is all that a floor reads."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from xlmindic.romanised.tokenizer import RestoringPipeline
from xlmindic.text.pipeline import Pipeline

Matrix: TypeAlias = sparse.csr_matrix
Reading: TypeAlias = Pipeline | RestoringPipeline
_LENGTHS = (2, 5)


class Ngrams:
    """Reads text through an arm's pipeline. The n-grams and their weights are those of `texts`."""

    def __init__(self, pipeline: Reading, texts: Sequence[str]):
        from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

        self.pipeline = pipeline
        self._counter = CountVectorizer(analyzer="char_wb", ngram_range=_LENGTHS, dtype=np.float32)
        uses, words = self._words(texts)
        counts = uses @ self._counter.fit_transform([*words, "."])[:-1]  # it refuses to have no n-gram
        self._weights = TfidfTransformer(sublinear_tf=True).fit(counts)

    def vectors(self, texts: Sequence[str]) -> Matrix:
        """A row for each, of length 1, or 0 if it has no known n-gram."""
        places: dict[str, int] = {}
        rows = [places.setdefault(text, len(places)) for text in texts]
        uses, words = self._words(list(places))
        return self._weights.transform(uses @ self._counter.transform(words))[rows]

    def _words(self, texts: Sequence[str]) -> tuple[Matrix, list[str]]:
        """How often each text has each word. A word's n-grams are then found once, however common it is."""
        places: dict[str, int] = {"": 0}
        columns: list[int] = []
        ends = [0]
        for text in texts:
            columns += (places.setdefault(word, len(places)) for word in self.pipeline(text).split())
            ends.append(len(columns))
        ones = np.ones(len(columns), np.float32)
        return Matrix((ones, columns, ends), (len(texts), len(places))), list(places)


def cosines(first: Matrix, second: Matrix) -> np.ndarray:
    """Of each row with the same row of the other."""
    return np.asarray(first.multiply(second).sum(1)).ravel()


def side_by_side(*blocks: Any) -> Matrix:
    """Matrices, and arrays that are one column each."""
    parts = [
        block if sparse.issparse(block) else Matrix(np.asarray(block, np.float32)[:, None])
        for block in blocks
    ]
    return sparse.hstack(parts, format="csr")
