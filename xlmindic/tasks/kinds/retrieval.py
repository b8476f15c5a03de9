"""Sentence retrieval, with no fine-tuning: among all the translations, a sentence's own should be nearest."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.models.encode import read_texts, reading_of
from xlmindic.models.pretrained import Pretrained
from xlmindic.stats.scores import pack_outcomes
from xlmindic.tasks.columns import LABEL, Column, cell
from xlmindic.tasks.kinds import Scored, TaskKind
from xlmindic.tasks.ngrams import Ngrams
from xlmindic.tasks.room import Room
from xlmindic.tasks.table import Fields, TaskTable
from xlmindic.tasks.task import Example, Task

_SENTENCE = Column("text sentence sourcesentence sourcetext source", "text_column")
_TRANSLATION = Column("translation targetsentence targettext", "pair_column")
_MOST_SENTENCES = 100_000  # the search takes time as their square
_ROWS_AT_ONCE = 512


class Retrieval(TaskKind):
    transformers_class = "MaskedLM"
    precedence = 3
    columns = (_SENTENCE, _TRANSLATION)
    reads_parallel_text, reads_sentence_vector = True, True

    @classmethod
    def recognises(cls, table: TaskTable) -> bool:
        return table.has(*cls.columns) and not table.has(LABEL)

    @staticmethod
    def example(fields: Fields) -> Example:
        return Example(cell(fields[_SENTENCE]), (cell(fields[_TRANSLATION]),))

    @staticmethod
    def texts(example: Example) -> list[str]:
        return [example.text, *example.labels]

    @classmethod
    def texts_in_language(cls, example: Example) -> list[str]:
        return [example.text]

    @classmethod
    def shortened(cls, example: Example, room: Room) -> Example:
        [text], [translation] = room.cut([example.text]), room.cut(example.labels)
        return Example(text, (translation,))

    @classmethod
    def checked(cls, task: Task) -> Task:
        for code in task.languages():
            examples = task.splits[code]["test"]
            if len(_candidates(examples)) < 2 or len(examples) > _MOST_SENTENCES:
                raise XlmindicError(
                    f"task '{task.name}': retrieval takes from 2 to {_MOST_SENTENCES:,} different sentences. "
                    f"Change the {code} test set."
                )
        return task

    @staticmethod
    def score_pretrained(model: Pretrained, task: Task, language: str, max_length: int, title: str) -> Scored:
        examples, config = task.splits[language]["test"], task.config
        reading = reading_of(model, config.layer, config.pooling)  # type: ignore[arg-type]
        longest = task.longest or min(
            max_length, Retrieval.reader(model.tokenizer, model.config, config).max_length
        )
        candidates = _candidates(examples)
        texts = [*(example.text for example in examples), *candidates]
        vectors, were_cut = read_texts(model, texts, reading._replace(max_length=longest))
        if not np.isfinite(vectors).all():
            raise XlmindicError(f"{model.name} gives vectors that are not finite. Check its weights.")
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
        found = _nearest(vectors[: len(examples)], vectors[len(examples) :], candidates)
        cut = set(itertools.compress(texts, were_cut))
        facts = {"examples": len(examples), "overlap": 0}
        are_cut = [not cut.isdisjoint(Retrieval.texts(example)) for example in examples]
        facts["truncated"] = task.truncated("test", language, are_cut)
        rows = [{"label": e.labels[0], "prediction": text} for e, text in zip(examples, found, strict=True)]
        return {"accuracy": _accuracy(examples, found) | facts}, rows

    @staticmethod
    def score_ngrams(ngrams: Ngrams, examples: Sequence[Example]) -> tuple[list[float], float]:
        candidates = _candidates(examples)
        queries = ngrams.vectors([example.text for example in examples])
        found = zip(examples, _nearest(queries, ngrams.vectors(candidates), candidates), strict=True)
        return [float(example.labels[0] == text) for example, text in found], 1 / len(candidates)


def _candidates(examples: Sequence[Example]) -> list[str]:
    return list(dict.fromkeys(example.labels[0] for example in examples))


def _nearest(queries: Any, vectors: Any, candidates: Sequence[str]) -> list[str]:
    """By the product of unit vectors, dense or sparse."""
    found = []
    for first in range(0, queries.shape[0], _ROWS_AT_ONCE):
        products = queries[first : first + _ROWS_AT_ONCE] @ vectors.T
        found += (products.toarray() if sparse.issparse(products) else products).argmax(1).tolist()
    return [candidates[number] for number in found]


def _accuracy(examples: Sequence[Example], found: Sequence[str]) -> dict[str, Any]:
    right = [example.labels[0] == text for example, text in zip(examples, found, strict=True)]
    outcomes = pack_outcomes(fingerprint(examples), right)
    return {"value": sum(right) / len(right), "chance": 1 / len(_candidates(examples)), "outcomes": outcomes}
