"""Train a Unigram tokenizer: we find the candidate pieces, and SentencePiece prunes them."""

import collections
import dataclasses
import io
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import regex
import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from xlmindic.config.corpus import TokenizerConfig
from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import AnyPath
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.sentencepiece import WORD_START, SentencePieceTokenizer, prepare

# Twice SentencePiece's default, so that it does not bind on the arm whose spelling is longer.
MAX_PIECE_LENGTH = 32
_LETTER = r"[^\p{N}\p{P}\p{Sm}\p{Sc}\p{So}\p{Cc}]"
_SIGN = r"[\p{P}\p{Sm}\p{Sc}\p{So}]"
# No piece crosses from one run to the next. A colon or an apostrophe between letters is part of a spelling.
_RUN = regex.compile(rf"{WORD_START}?(?:{_LETTER}+(?:[:'’]{_LETTER}+)*|\p{{N}}+|{_SIGN}+)")
_CODE_POINT_BITS = 21
# SentencePiece skips an input of over 4,192 bytes, so an endless word goes in by stretches.
_WORD = re.compile(f"[^ \0{WORD_START}]{{1,1000}}")
_CANDIDATES_PER_PIECE, _MIN_CANDIDATES = 10, 100_000
_TOO_MANY, _TOO_FEW = (
    re.compile(r"too high.*<= (\d+)"),
    re.compile(r"smaller than required_chars\. \d+ vs (\d+)"),
)
_SETTINGS: dict[str, Any] = {
    "model_type": "unigram",
    "normalization_rule_name": "identity",
    "pad_id": 0,
    "unk_id": 1,
    "bos_id": -1,
    "eos_id": -1,
    "control_symbols": ["[CLS]", "[SEP]", "[MASK]"],
    "input_format": "tsv",
    # Our candidates alone decide what a piece may hold.
    "split_by_unicode_script": False,
    "split_by_number": False,
    "max_sentencepiece_length": MAX_PIECE_LENGTH,
    "seed_sentencepiece_size": 1 << 30,
    # The order of floating-point sums, and so the model, depends on this number. The cores do not matter.
    "num_threads": 16,
    "minloglevel": 2,
}


def train_tokenizer(
    lines: Iterable[tuple[str, int]],
    pipeline: Pipeline,
    config: TokenizerConfig,
    folder: AnyPath,
    transliterated_view: Pipeline | None = None,
    may_resize: bool = False,
) -> SentencePieceTokenizer:
    """`lines` are as people write them, each with how often it counts. The same give the same tokenizer.

    With `transliterated_view`, every line is learnt from in both forms. `pipeline` is the one kept.
    With `may_resize`, a size that the text cannot have gives way to the nearest that it can.
    """
    with progress.track("Training the tokenizer", None, "lines") as advance:
        words: collections.Counter[str] = collections.Counter()
        repeats: collections.Counter[str] = collections.Counter()
        for line, times in lines:
            for form in filter(None, (pipeline, transliterated_view)):
                words.update(found := _WORD.findall(prepare(line, form)))
                repeats.update(found * (times - 1))
            advance()
        if not words:
            raise XlmindicError("the tokenizer's sample is empty. Raise tokenizer.sample_characters.")
        # A line that counts twice would make every one of its words a candidate, and crowd out their parts.
        candidates = find_candidates(words, max(_CANDIDATES_PER_PIECE * config.vocab_size, _MIN_CANDIDATES))
        model = _train(words + repeats, candidates, config, may_resize)
    tokenizer = SentencePieceTokenizer(model, pipeline)
    tokenizer.save(folder)
    return tokenizer


def _train(
    words: Mapping[str, int], candidates: list[tuple[str, int]], config: TokenizerConfig, may_resize: bool
) -> bytes:
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as seeds:
        seeds.writelines(f"{piece}\t{count}\n" for piece, count in candidates)
        seeds.flush()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(f"{word}\t{count}" for word, count in words.items()),
                seed_sentencepieces_file=seeds.name,
                model_writer=model,
                vocab_size=config.vocab_size,
                character_coverage=config.character_coverage,
                **_SETTINGS,
            )
        except RuntimeError as error:
            if may_resize and (size := _possible_size(str(error))):
                progress.say(f"This text cannot have {config.vocab_size:,} pieces, so it gets {size:,}.")
                return _train(
                    words, candidates, dataclasses.replace(config, vocab_size=size), size > config.vocab_size
                )
            raise XlmindicError(_explain(str(error), config.vocab_size)) from None
    return _reproducible(model.getvalue())


def _reproducible(model: bytes) -> bytes:
    parsed = sentencepiece_model_pb2.ModelProto.FromString(model)  # type: ignore[attr-defined]
    # The temporary file's name would make equal models differ.
    parsed.trainer_spec.ClearField("seed_sentencepieces_file")
    # Sums of these are exact in SentencePiece's float32 and in the exported tokenizer's float64. Otherwise
    # rounding would choose between equally probable cuts, such as 0|000 and 000|0, differently in each.
    for piece in parsed.pieces:
        piece.score = round(piece.score * 256) / 256
    return parsed.SerializeToString()


def _possible_size(message: str) -> int | None:
    """A text of many characters, such as Chinese, gets as many pieces again."""
    if most := _TOO_MANY.search(message):
        return int(most[1])
    return 2 * int(least[1]) if (least := _TOO_FEW.search(message)) else None


def _explain(message: str, vocab_size: int) -> str:
    if most := _TOO_MANY.search(message):
        return (
            f"tokenizer.vocab_size is {vocab_size:,}, but the text supports at most {int(most[1]):,} pieces. "
            "Lower it, or give the tokenizer more text."
        )
    if least := _TOO_FEW.search(message):
        return (
            f"tokenizer.vocab_size is {vocab_size:,}, but the text's characters alone need {int(least[1]):,} "
            "pieces. Raise it, or lower tokenizer.character_coverage."
        )
    return f"SentencePiece could not train on this text: {message}"


def find_candidates(words: Mapping[str, int], limit: int) -> list[tuple[str, int]]:
    """Repeated substrings with their counts: the `limit` that cover the most characters.

    SentencePiece's own search treats scripts unequally: it parts a:i as a change of script, and it compares
    UTF-8 bytes, which loses candidates in scripts of several bytes a letter. It also misses a word that is
    always followed by a space. This one works on characters, by the same rule for every script.
    """
    runs: collections.Counter[str] = collections.Counter()
    for word, count in words.items():
        for run in _RUN.findall(WORD_START + word):
            runs[run] += count
    text = "\0".join(runs) + "\0"
    weights = np.repeat(np.array([*runs.values()], np.int64), [len(run) + 1 for run in runs])
    best = np.empty((0, 3), np.int64)
    for found in _repeats(np.frombuffer(text.encode("utf-32-le"), np.uint32), weights):
        best = np.concatenate([best, found])
        best = best[np.argsort(-best[:, 1] * best[:, 2], kind="stable")[:limit]]
    return [(text[start : start + length], count) for start, length, count in best.tolist()]


def _repeats(codes: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
    """For each length, rows of (start, length, count). Repeats grow by a character at a time."""
    starts = np.flatnonzero(codes)
    groups = np.zeros(len(starts), np.int64)  # equal where the substrings so far are equal
    shorter = np.zeros((1, 3), np.int64)
    for length in range(1, MAX_PIECE_LENGTH + 1):
        inside = codes[starts + length - 1] > 0
        starts, groups = starts[inside], groups[inside]
        keys, first, groups = np.unique(groups << _CODE_POINT_BITS | codes[starts + length - 1], True, True)
        counts = np.bincount(groups, weights[starts]).astype(np.int64)
        # A substring that always goes on in the same way gives way to the longer one.
        prefixes = keys >> _CODE_POINT_BITS
        shorter[prefixes[counts == shorter[prefixes, 2]], 2] = 0
        yield shorter[(shorter[:, 1] > 1) & (shorter[:, 2] > 1)]
        shorter = np.column_stack([starts[first], np.full(len(keys), length), counts])
        repeated = counts[groups] > 1
        starts, groups = starts[repeated], groups[repeated]
    yield shorter[shorter[:, 2] > 1]
