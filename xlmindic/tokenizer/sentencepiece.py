"""Our own tokenizer: the text pipeline, then a SentencePiece Unigram model."""

import functools
import hashlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import sentencepiece

from xlmindic.errors import XlmindicError
from xlmindic.files import AnyPath, as_path, read_manifest, write_bytes, write_manifest
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.base import SpecialIds, Tokenizer
from xlmindic.tokenizer.cores import usable_cores

WORD_START = "▁"
_KIND, _VERSION, _MANIFEST, _MODEL = "tokenizer", 1, "manifest.json", "spiece.model"
# Unicode's White_Space, but for the space itself. SentencePiece shortens runs of spaces to one.
_OTHER_SPACES = "\t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
# SentencePiece takes about a hundred bytes for each character of a text, so a long one goes in by stretches.
_STRETCH_CHARACTERS = 1 << 16
_STRETCH = re.compile(f".{{1,{_STRETCH_CHARACTERS}}}[^ ]*")
_THREADS_ABOVE_CHARACTERS = 1 << 14


def prepare(text: str, pipeline: Pipeline) -> str:
    """What SentencePiece sees, in training and in use."""
    text = pipeline(text)
    for space in _OTHER_SPACES:
        if space in text:
            text = text.replace(space, " ")
    return text


class SentencePieceTokenizer(Tokenizer):
    special = SpecialIds(pad=0, unk=1, cls=2, sep=3, mask=4)

    def __init__(self, model: bytes, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def load(cls, folder: AnyPath) -> "SentencePieceTokenizer":
        record, path = read_manifest(as_path(folder) / _MANIFEST, _KIND, _VERSION), as_path(folder) / _MODEL
        model = path.read_bytes() if path.exists() else b""
        if hashlib.sha256(model).hexdigest() != record["model_sha256"]:
            raise XlmindicError(
                f"{path} is missing or is not the model that was saved. Restore it from a copy."
            )
        return cls(model, Pipeline.from_record(record["pipeline"]))

    def save(self, folder: AnyPath) -> None:
        write_bytes(as_path(folder) / _MODEL, self._model)
        record = {"pipeline": self.pipeline.record(), "model_sha256": hashlib.sha256(self._model).hexdigest()}
        write_manifest(as_path(folder) / _MANIFEST, _KIND, _VERSION, record)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model, self.pipeline)

    @functools.cached_property
    def pieces(self) -> Sequence[str]:
        return self._processor.id_to_piece(list(range(len(self._processor))))

    @functools.cached_property
    def scores(self) -> Sequence[float]:
        """Each piece's log probability."""
        return self._processor.get_score(list(range(len(self._processor))))

    @property
    def identity(self) -> dict[str, Any]:
        vocabulary = "\n".join(self.pieces).encode() + np.array(self.scores, "<f4").tobytes()
        return {"pipeline": self.pipeline.record(), "vocabulary": hashlib.sha256(vocabulary).hexdigest()}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        prepared = [prepare(text, self.pipeline) for text in texts]
        if max(map(len, prepared), default=0) <= _STRETCH_CHARACTERS:
            return self._encode(prepared)
        cut = [_STRETCH.findall(text) for text in prepared]
        encoded = iter(self._encode(list(itertools.chain.from_iterable(cut))))
        return [list(itertools.chain.from_iterable(itertools.islice(encoded, len(own)))) for own in cut]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        threads = usable_cores() if sum(map(len, texts)) > _THREADS_ABOVE_CHARACTERS else 1
        return self._processor.encode(texts, num_threads=threads) if texts else []

    def word_starts(self) -> np.ndarray:
        return np.array([piece.startswith(WORD_START) for piece in self.pieces])
