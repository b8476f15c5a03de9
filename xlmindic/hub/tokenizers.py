"""A transformers tokenizer behind our interface, and any tokenizer as the files that transformers loads."""

import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors

from xlmindic.core.done import Record
from xlmindic.core.errors import Damaged, XlmindicError
from xlmindic.core.files import AnyPath, as_path
from xlmindic.hub.checkpoint_tokenizer import read_tokenizer, with_marks_restored
from xlmindic.hub.files import find_file
from xlmindic.hub.integrity import PROVENANCE
from xlmindic.hub.normaliser_steps import TEXT_START, Json, normaliser_steps, replace, why_not_compiled
from xlmindic.hub.sentence_modules import lowers_case
from xlmindic.romanised.tokenizer import without_restoring
from xlmindic.text.normaliser import NORMALISER_VERSION
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.base import SpecialIds, Tokenizer
from xlmindic.tokenizer.sentencepiece import WORD_START, SentencePieceTokenizer

_KIND = "hub_tokenizer"


class HubTokenizer(Tokenizer):
    """With a pipeline, text goes through it first. Without one it is left as it is, as transformers would."""

    # Of an export of ours: the backend without its `compiled` steps, which our engine takes far faster.
    after_compiled: tokenizers.Tokenizer | None = None

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        special: SpecialIds,
        pipeline: Pipeline | None,
        marks_restored: bool = False,
    ):
        self.backend, self.special, self.pipeline = backend, special, pipeline
        self.marks_restored = marks_restored
        backend.no_padding()
        backend.no_truncation()

    @classmethod
    def load(cls, folder: AnyPath) -> "HubTokenizer":
        stored = cls.record(folder, _KIND)
        record, content = stored.read(), stored.read_file("tokenizer.json")
        try:
            backend = tokenizers.Tokenizer.from_buffer(content)
        except ValueError:
            raise Damaged(as_path(folder) / "tokenizer.json") from None
        pipeline = record["pipeline"] and Pipeline.from_record(record["pipeline"])
        return cls(backend, SpecialIds(**record["special"]), pipeline, record["marks_restored"])

    def save(self, folder: AnyPath) -> None:
        pipeline = self.pipeline and self.pipeline.record()
        self.record(folder, _KIND).write_with(
            {"tokenizer.json": self.backend.to_str().encode()},
            special=self.special,
            pipeline=pipeline,
            marks_restored=self.marks_restored,
        )

    @functools.cached_property
    def pieces(self) -> Sequence[str]:
        by_id = {number: piece for piece, number in self.backend.get_vocab().items()}
        return [by_id.get(number, "") for number in range(max(by_id) + 1)]

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.backend.to_str().encode()).hexdigest()[:16]
        return {"pipeline": self.pipeline and self.pipeline.record(), "vocabulary": digest}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # "[SEP]" in a user's text is text. Pickling loses this setting, so it is made here.
        backend = self.after_compiled or self.backend
        backend.encode_special_tokens = True
        for pipeline in filter(None, (self.pipeline, self.after_compiled and self.compiled)):
            texts = list(map(pipeline, texts))
        return [text.ids for text in backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        needs_space = self._word_mark == "Ġ" or self._has_bare_start
        return self.encode([f" {word}" for word in words] if needs_space else words)

    def encode_first_words(self, words: Sequence[str]) -> list[list[int]]:
        return self.encode(words) if self._has_bare_start else self.encode_words(words)

    @functools.cached_property
    def _has_bare_start(self) -> bool:
        """Whether it puts no ▁ before a text, as Gemma's and mmBERT's do not."""
        alone, twice, spaced = self.encode(["a", "a a", " a"])
        return self._word_mark == "▁" and alone + alone != twice == alone + spaced

    def with_pipeline(self, pipeline: Pipeline) -> "HubTokenizer":
        changed = HubTokenizer(self.backend, self.special, pipeline, self.marks_restored)
        changed.is_published = self.is_published
        return changed

    def as_read(self, text: str) -> str:
        read, normaliser = self.backend.encode(text, add_special_tokens=False), self.backend.normalizer
        if self.special.unk not in read.ids:
            return " ".join(read.tokens)
        return normaliser.normalize_str(text) if normaliser else text

    def decode(self, ids: Sequence[int]) -> str:
        return self.spell(ids, with_special=False)

    def encode_marked(self, text: str) -> list[int]:
        parts = self._split_at_special(text)
        parts[::2] = map(self.pipeline or str, parts[::2])
        self.backend.encode_special_tokens = False
        return self.backend.encode("".join(parts), add_special_tokens=False).ids

    def spell(self, ids: Sequence[int], with_special: bool = True) -> str:
        return self.backend.decode(list(ids), skip_special_tokens=not with_special)

    def word_starts(self) -> np.ndarray:
        if self._word_mark == "##":
            return np.array([not piece.startswith("##") for piece in self.pieces])
        return np.array([piece.startswith(self._word_mark) for piece in self.pieces])

    def frame(self, first: Sequence[int], second: Sequence[int] | None = None) -> tuple[list[int], list[int]]:
        if second is not None and self._doubles_separator:
            ids, _ = super().frame(first, [self.special.sep, *second])
            return ids, [0] * len(ids)
        return super().frame(first, second)

    @functools.cached_property
    def _doubles_separator(self) -> bool:
        """RoBERTa's tokenizers do, and keep to one segment. MiniLM shows that the model type cannot tell."""
        return self.backend.num_special_tokens_to_add(is_pair=True) == 4

    @functools.cached_property
    def _word_mark(self) -> str:
        if isinstance(self.backend.model, tokenizers.models.WordPiece):
            return "##"
        return "Ġ" if "ByteLevel" in json.dumps(json.loads(self.backend.to_str())["pre_tokenizer"]) else "▁"


def load_tokenizer(
    source: str, schemes: Sequence[str] = (), normaliser: int = NORMALISER_VERSION, modules: bool = True
) -> HubTokenizer:
    """From a Hub id or a folder. `schemes` transliterate the text before the tokenizer sees it."""
    pipeline = pipeline_in_front(source, schemes, normaliser)
    backend, special = read_tokenizer(source)
    if modules and lowers_case(source):
        backend.normalizer = normalizers.Sequence(
            [normalizers.Lowercase(), *filter(None, [backend.normalizer])]
        )
    # An export of ours reads text just as its model did in training.
    restored = None if find_file(source, PROVENANCE) else with_marks_restored(backend)
    tokenizer = HubTokenizer(restored or backend, special, pipeline, marks_restored=bool(restored))
    if (record := read_provenance(source)).get("inside_tokenizer") and record["pipeline"]:
        tokenizer.compiled = Pipeline.from_record(record["pipeline"])
        tokenizer.after_compiled = _without_steps(backend, tokenizer.compiled)
    tokenizer.is_published = not record.get("pipeline")
    return tokenizer


def _without_steps(backend: tokenizers.Tokenizer, pipeline: Pipeline) -> tokenizers.Tokenizer | None:
    """None unless its normaliser begins with just the steps that the pipeline compiles to."""
    saved = json.loads(backend.to_str())
    steps = (saved["normalizer"] or {}).get("normalizers", [])
    for start in (TEXT_START, ""):
        if steps[: len(own := normaliser_steps(pipeline, start))] == own:
            del steps[1 + bool(start) : len(own)]  # the first are about our markers
            return tokenizers.Tokenizer.from_str(json.dumps(saved))
    return None


def write_provenance(folder: Path, pipeline: Pipeline | None, checksums: Mapping[str, str]) -> None:
    """An exported model's record of the text pipeline that it was trained behind."""
    inside = pipeline is None or why_not_compiled(pipeline) is None
    record = Record(as_path(folder / PROVENANCE), "export")
    record.write(pipeline=pipeline and pipeline.record(), inside_tokenizer=inside, checksums=checksums)


def read_provenance(source: str) -> dict[str, Any]:
    """Empty for a model that is not an export of ours."""
    path = find_file(source, PROVENANCE)
    return Record(as_path(path), "export").read() if path else {}


def pipeline_in_front(
    source: str, schemes: Sequence[str] = (), normaliser: int = NORMALISER_VERSION
) -> Pipeline | None:
    """What text must go through before the tokenizer of `source`: no scheme is left out or applied twice."""
    asked = Pipeline(schemes, normaliser) if schemes else None
    record = read_provenance(source)
    own = (record.get("pipeline") or {}).get("schemes")
    if not own:
        return asked
    if asked and asked.record()["schemes"] != own:
        names = " + ".join(scheme["name"] for scheme in own)
        raise XlmindicError(
            f"{source} was trained behind {names}, and applies it itself. Leave out --scheme."
        )
    return None if record["inside_tokenizer"] else Pipeline.from_record(record["pipeline"])


def pipeline_of(tokenizer: Tokenizer) -> Pipeline | None:
    """None for a Hub tokenizer that reads text as it is."""
    if not isinstance(without_restoring(tokenizer), SentencePieceTokenizer | HubTokenizer):
        raise XlmindicError(f"a {type(tokenizer).__name__} cannot be written for transformers.")
    return tokenizer.pipeline


def tokenizer_json(tokenizer: Tokenizer) -> Json:
    """Gives the same ids as `tokenizer`, from text as people write it if the pipeline can be compiled."""
    pipeline = pipeline_of(tokenizer)
    if isinstance(tokenizer, SentencePieceTokenizer):
        saved = json.loads(_unigram(tokenizer).to_str())
        steps = [*normaliser_steps(tokenizer.pipeline, TEXT_START), replace(r"\s+", " ")]
    else:
        saved = json.loads(tokenizer.backend.to_str())  # type: ignore[attr-defined]
        steps = normaliser_steps(pipeline) if pipeline else []
        steps += [saved["normalizer"]] if saved["normalizer"] else []
    return saved | {"normalizer": {"type": "Sequence", "normalizers": steps}}


def tokenizer_config(tokenizer: Tokenizer, max_length: int, has_segments: bool) -> dict[str, Any]:
    """ALBERT's own tokenizer class would lower-case and strip the vowel signs, so this names a plain one."""
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"],
        "model_max_length": max_length,
        "clean_up_tokenization_spaces": False,
        **{f"{role}_token": name for role, name in _special_names(tokenizer).items()},
    }


def _special_names(tokenizer: Tokenizer) -> dict[str, str]:
    ids = dataclasses.asdict(tokenizer.special)
    return {role: tokenizer.pieces[number] for role, number in ids.items() if number >= 0}


def _unigram(ours: SentencePieceTokenizer) -> tokenizers.Tokenizer:
    names, special = _special_names(ours), ours.special
    cls, sep = names["cls"], names["sep"]
    vocabulary = list(zip(ours.pieces, ours.scores, strict=True))
    tokenizer = tokenizers.Tokenizer(models.Unigram(vocabulary, special.unk))
    added = [AddedToken(name, special=True, normalized=False) for name in names.values()]
    tokenizer.add_special_tokens(added)
    tokenizer.pre_tokenizer = _words(list(names.values()))
    tokenizer.decoder = decoders.Metaspace(WORD_START)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{cls} $A {sep}",
        pair=f"{cls} $A {sep} $B:1 {sep}:1",
        special_tokens=[(cls, special.cls), (sep, special.sep)],
    )
    return tokenizer


def _words(special_names: list[str]) -> pre_tokenizers.PreTokenizer:
    """Words, each with ▁ before it and with offsets that leave the space out.

    Text is handled in stretches between special tokens, and the normaliser puts TEXT_START before each. It
    survives only where a stretch continues a word, as the stop does in `[MASK].`, and takes that ▁ away.
    """
    spelled = "|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in special_names)
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Metaspace(" ", prepend_scheme="first", split=False),
            pre_tokenizers.Split(Regex(f"{TEXT_START}? {TEXT_START}?"), "removed"),
            pre_tokenizers.Metaspace(WORD_START, prepend_scheme="always"),
            pre_tokenizers.Split(WORD_START + TEXT_START, "removed"),
            # Where special tokens are to be read as text, the Unigram model must not match them either.
            pre_tokenizers.Split(Regex(spelled), "merged_with_previous"),
        ]
    )
