"""A Unigram, WordPiece or BPE vocabulary as a table that can lose and gain pieces."""

import copy
import functools
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tokenizers

from xlmindic.core.errors import XlmindicError
from xlmindic.hub.normaliser_steps import Json
from xlmindic.hub.tokenizers import HubTokenizer
from xlmindic.tokenizer.base import SpecialIds, Tokenizer

Merge = tuple[str, str]


@dataclass(frozen=True, eq=False)
class PieceTable:
    tokenizer: HubTokenizer  # that it came from
    saved: Json  # its tokenizer.json
    scores: Mapping[
        str, float
    ]  # in the order of their ids. Without scores of its own, the first is likeliest
    merges: Sequence[Merge]

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "PieceTable":
        if not isinstance(tokenizer, HubTokenizer):
            raise XlmindicError(
                "[vocabulary] changes a transformers tokenizer. Export the starting model, and start from "
                "that folder."
            )
        model = (saved := json.loads(tokenizer.backend.to_str()))["model"]
        if model["type"] not in ("Unigram", "WordPiece", "BPE") or model.get("end_of_word_suffix"):
            raise XlmindicError(
                "[vocabulary] changes Unigram, WordPiece and BPE tokenizers that mark no word's end. "
                "Start from a model that has one."
            )
        if model["type"] == "Unigram":
            return cls(tokenizer, saved, dict(model["vocab"]), ())
        scores = {
            piece: -number for piece, number in sorted(model["vocab"].items(), key=lambda each: each[1])
        }
        return cls(tokenizer, saved, scores, list(map(tuple, model.get("merges", ()))))

    @property
    def kind(self) -> str:
        return self.saved["model"]["type"]

    @functools.cached_property
    def prefix(self) -> str:
        """Before a piece that continues a word."""
        return self.saved["model"].get("continuing_subword_prefix") or ""

    @functools.cached_property
    def special(self) -> set[str]:
        """With the added tokens, and the bytes that spell what has no piece."""
        pieces, has_bytes = self.tokenizer.pieces, self.saved["model"].get("byte_fallback")
        named = {pieces[number] for number in vars(self.tokenizer.special).values() if number >= 0}
        named |= {f"<0x{byte:02X}>" for byte in range(256 if has_bytes else 0)}
        return named | {token["content"] for token in self.saved["added_tokens"]}

    @property
    def byte_alphabet(self) -> set[str]:
        """Empty unless its letters stand for bytes."""
        is_bytes = "ByteLevel" in json.dumps(self.saved["pre_tokenizer"])
        return set(tokenizers.pre_tokenizers.ByteLevel.alphabet() if is_bytes else ())

    def letters(self, piece: str) -> str:
        return piece.removeprefix(self.prefix) or piece

    def single(self, letter: str) -> list[str]:
        """The pieces that a letter needs, wherever it stands in a word."""
        return list(dict.fromkeys([letter, self.prefix + letter]))

    def joined(self, merge: Merge) -> str:
        return merge[0] + merge[1].removeprefix(self.prefix)

    def only(self, wanted: Collection[str]) -> "PieceTable":
        """With the special pieces, and all that BPE merges on its way to one that is wanted."""
        kept = {*wanted, *self.special}
        parts: dict[str, list[str]] = {}
        for merge in self.merges:
            parts.setdefault(self.joined(merge), []).extend(merge)
        waiting = list(kept)
        while waiting:
            new = set(parts.pop(waiting.pop(), ())) - kept
            kept |= new
            waiting += new
        scores = {piece: score for piece, score in self.scores.items() if piece in kept}
        return replace(
            self, scores=scores, merges=[each for each in self.merges if self.joined(each) in kept]
        )

    def with_letters(self, letters: Iterable[str]) -> "PieceTable":
        """Each that it lacks is as unlikely as any piece."""
        lowest = min(self.scores.values())
        new = [
            piece for letter in sorted(letters) for piece in self.single(letter) if piece not in self.scores
        ]
        return replace(self, scores={**self.scores, **dict.fromkeys(new, lowest)})

    def with_merges(self, merges: Sequence[Merge]) -> "PieceTable":
        """Unigram prefers each new piece to its parts, and an earlier one a little more, as BPE does."""
        scores = dict(self.scores)
        for rank, merge in enumerate(merges):
            scores.setdefault(
                self.joined(merge), sum(map(scores.__getitem__, merge)) + 2 - rank / len(merges)
            )
        return replace(self, scores=scores, merges=[*self.merges, *merges] if self.kind == "BPE" else ())

    def built(self) -> HubTokenizer:
        old, saved = self.tokenizer, copy.deepcopy({**self.saved, "model": {}})
        ids = {piece: number for number, piece in enumerate(self.scores)}
        model = saved["model"] = {**self.saved["model"], "vocab": dict(ids)}
        for token in saved["added_tokens"]:  # the library numbers those that its model lacks after the rest
            token["id"] = ids.setdefault(token["content"], len(ids))
        if self.kind == "Unigram":
            model["vocab"] = list(self.scores.items())
            model["unk_id"] = None if model["unk_id"] is None else ids[old.pieces[model["unk_id"]]]
        elif self.kind == "BPE":
            model["merges"] = self.merges
        _renumber(saved["post_processor"], ids)
        special = {role: ids[old.pieces[at]] if at >= 0 else at for role, at in vars(old.special).items()}
        backend = tokenizers.Tokenizer.from_str(json.dumps(saved))
        return HubTokenizer(backend, SpecialIds(**special), old.pipeline, old.marks_restored)


def cut_words(tokenizer: HubTokenizer, words: Iterable[str]) -> Iterator[list[str]]:
    """Of words that have been through its normaliser and its pre-tokenizer."""
    model = tokenizer.backend.model
    return ([tokenizer.pieces[token.id] for token in model.tokenize(word)] for word in words)


def _renumber(processor: Any, ids: Mapping[str, int]) -> None:
    """The special tokens that a post-processor adds."""
    if not processor:
        return
    for inner in processor.get("processors", ()):
        _renumber(inner, ids)
    for token in processor.get("special_tokens", {}).values():
        token["ids"] = [ids[name] for name in token["tokens"]]
    for role in processor.keys() & {"cls", "sep"}:
        processor[role][1] = ids[processor[role][0]]
