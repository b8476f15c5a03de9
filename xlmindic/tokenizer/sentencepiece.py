"""Our own tokenizer: the text pipeline, then a SentencePiece Unigram model."""

import functools
import hashlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from xlmindic.core.errors import Damaged
from xlmindic.core.files import AnyPath, is_file
from xlmindic.core.machine import collector_paused, usable_cores
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.base import SpecialIds, Tokenizer

WORD_START = "▁"
_MODEL = "spiece.model"
_WHITE_SPACE = re.compile("[\t-\r\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")
_THREADS_ABOVE_WORDS = 2_000


def prepare(text: str, pipeline: Pipeline) -> str:
    """What SentencePiece sees, in training and in use."""
    text = pipeline(text).replace("\n", " ")
    # No other white space is printable, and that test is much quicker than a search.
    return text if text.isprintable() else _WHITE_SPACE.sub(" ", text)


class SentencePieceTokenizer(Tokenizer):
    special = SpecialIds(pad=0, unk=1, cls=2, sep=3, mask=4)
    pipeline: Pipeline

    def __init__(self, model: bytes, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def load(cls, folder: AnyPath) -> "SentencePieceTokenizer":
        record = cls.record(folder)
        stored, path = record.read(), record.file(_MODEL)
        model = path.read_bytes() if is_file(path) else b""
        if hashlib.sha256(model).hexdigest() != stored["model_sha256"]:
            raise Damaged(path, f"It is missing, or is not the model that was saved. {record.remedy}")
        return cls(model, Pipeline.from_record(stored["pipeline"]))

    def save(self, folder: AnyPath) -> None:
        facts = {"pipeline": self.pipeline.record(), "model_sha256": hashlib.sha256(self._model).hexdigest()}
        self.record(folder).write_with({_MODEL: self._model}, **facts)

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
        ids, ends = self.encode_flat(texts)
        return [ids[start:end].tolist() for start, end in itertools.pairwise([0, *ends.tolist()])]

    def encode_flat(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """No piece crosses a space, so each distinct word is encoded only once."""
        prepared = pyarrow.array([prepare(text, self.pipeline) for text in texts], pyarrow.large_string())
        split = pyarrow.compute.ascii_split_whitespace(prepared)
        words = split.flatten().dictionary_encode()
        encoded = self._encode_each(words.dictionary.to_pylist()).take(words.indices)
        return encoded.flatten().to_numpy(), encoded.offsets.take(split.offsets[1:]).to_numpy()

    def _encode_each(self, words: list[str]) -> pyarrow.Array:
        threads = usable_cores() if len(words) > _THREADS_ABOVE_WORDS else 1
        with collector_paused():  # or a list for each word would double the time
            encoded = self._processor.encode(words, num_threads=threads) if words else []
            bounds = np.fromiter(itertools.chain([0], map(len, encoded)), np.int64).cumsum()
            ids = np.fromiter(itertools.chain.from_iterable(encoded), np.int32, bounds[-1])
            del encoded
        return pyarrow.LargeListArray.from_arrays(bounds, ids)

    def with_pipeline(self, pipeline: Pipeline) -> "SentencePieceTokenizer":
        return SentencePieceTokenizer(self._model, pipeline)

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode([number for number in ids if number != self.special.unk])

    def encode_marked(self, text: str) -> list[int]:
        first, *rest = self._split_at_special(text)
        [ids] = self.encode([first])
        for name, stretch in zip(rest[::2], rest[1::2], strict=True):
            # What follows with no space, as the stop does in "[MASK].", continues a word.
            joined, _, words = prepare(stretch, self.pipeline).partition(" ")
            ids.append(self.pieces.index(name))
            ids += self._within_word.encode(joined) + self._processor.encode(words)
        return ids

    @functools.cached_property
    def _within_word(self) -> sentencepiece.SentencePieceProcessor:
        model = sentencepiece_model_pb2.ModelProto.FromString(self._model)  # type: ignore[attr-defined]
        model.normalizer_spec.add_dummy_prefix = False
        return sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())

    def spell(self, ids: Sequence[int], with_special: bool = True) -> str:
        kept = (number for number in ids if with_special or number not in vars(self.special).values())
        pieces = (self.pieces[number] for number in kept)
        return "".join(piece.replace(WORD_START, " " * (at > 0)) for at, piece in enumerate(pieces))

    def word_starts(self) -> np.ndarray:
        return np.array([piece.startswith(WORD_START) for piece in self.pieces])
