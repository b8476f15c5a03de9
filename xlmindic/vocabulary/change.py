"""Trim, extend or replace a tokenizer's vocabulary, by a sample of a corpus."""

import collections
import itertools
import json
import string
from collections.abc import Iterable, Iterator, Mapping

import tokenizers

from xlmindic.config.adaptation import VocabularyConfig
from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError
from xlmindic.hub.tokenizers import HubTokenizer
from xlmindic.models.pretrained import Pretrained
from xlmindic.text.scripts import dominant_script, script_counts
from xlmindic.vocabulary.pieces import Merge, PieceTable

Counts = Mapping[str, int]
_LEAST_SHARE = 0.005  # of the letters, for a script to be one of the corpus's
_FIRST_SYMBOL = 0x10000
_LONGEST_WORD = 100  # WordPiece takes any longer one for unknown


def changed_tokenizer(
    model: Pretrained, lines: Iterable[tuple[str, int]], config: VocabularyConfig
) -> HubTokenizer:
    """`lines` are as people write them, each with how often it counts."""
    table = PieceTable.of(model.tokenizer)
    words = _words(table.tokenizer, lines)
    alphabet = {letter for word in words for letter in word}
    # RoBERTa's positions follow from the id of its padding, which must therefore stay.
    first = list(table.scores)[: model.config.position_offset]
    if config.replace:
        letters = _byte_alphabet(table) or {*alphabet, *string.printable.strip()}
        table = table.only({*first, *(piece for letter in letters for piece in table.single(letter))})
    elif config.trim:
        table = _trimmed(table, words, first, config.keep_per_script)
    if config.learns_pieces:
        size = config.replace or len(table.scores) + config.extend
        table = table.with_letters(alphabet)
        if len(table.scores) > size:
            key = "replace" if config.replace else "extend"
            needed = len(table.scores) - size + getattr(config, key)
            raise XlmindicError(f"The corpus's letters alone need vocabulary.{key} = {needed:,}. Raise it.")
        table = table.with_merges(_learn_merges(table, words, size - len(table.scores)))
        if len(table.scores) < size:
            progress.say(f"This text gives only {len(table.scores):,} of the {size:,} pieces.")
    changed = table.built()
    kept = len({*changed.pieces} & {*model.tokenizer.pieces})
    progress.say(
        f"The vocabulary keeps {kept:,} of the {model.tokenizer.vocab_size:,} pieces of {model.name}, "
        f"and has {changed.vocab_size - kept:,} new ones."
    )
    return changed


def _words(tokenizer: HubTokenizer, lines: Iterable[tuple[str, int]]) -> Counts:
    """As its model gets them, after a space and at the start of a text."""
    typed: collections.Counter[str] = collections.Counter()
    with progress.track("Counting words", None, "lines") as advance:
        for line, times in lines:
            first, *rest = (tokenizer.pipeline(line) if tokenizer.pipeline else line).split() or [""]
            typed.update([first, *(f" {word}" for word in rest)] * times)
            advance()
    normaliser, splitter = tokenizer.backend.normalizer, tokenizer.backend.pre_tokenizer
    words: collections.Counter[str] = collections.Counter()
    for text, count in typed.items():
        text = normaliser.normalize_str(text) if normaliser else text
        for word in [part for part, _ in splitter.pre_tokenize_str(text)] if splitter else [text]:
            words[word[:_LONGEST_WORD]] += count
    return {word: count for word, count in words.items() if word}


def _byte_alphabet(table: PieceTable) -> set[str]:
    """Empty unless its letters stand for bytes."""
    is_bytes = "ByteLevel" in json.dumps(table.saved["pre_tokenizer"])
    return set(tokenizers.pre_tokenizers.ByteLevel.alphabet() if is_bytes else ())


def _cut(tokenizer: HubTokenizer, words: Iterable[str]) -> Iterator[list[str]]:
    model = tokenizer.backend.model
    return ([tokenizer.pieces[token.id] for token in model.tokenize(word)] for word in words)


def _trimmed(table: PieceTable, words: Counts, first: Iterable[str], keep_per_script: int) -> PieceTable:
    """The corpus's pieces, the likeliest of its scripts and of English letters, and every single letter."""
    decode = tokenizers.decoders.ByteLevel().decode if _byte_alphabet(table) else "".join
    counts: collections.Counter[str] = collections.Counter()
    for word, count in words.items():
        counts[dominant_script(decode([word])) or ""] += count * len(word)
    scripts = {script for script, count in counts.items() if count > _LEAST_SHARE * counts.total()}
    room = dict.fromkeys([*scripts, "Latn", ""], keep_per_script)
    kept = {*first, *itertools.chain.from_iterable(_cut(table.tokenizer, words))}
    singles = {piece for piece in table.scores if len(table.letters(piece)) == 1}
    is_whole = {
        table.letters(piece) for piece in singles if singles.issuperset(table.single(table.letters(piece)))
    }
    lacking: set[str] = set()
    for piece in sorted(
        table.scores.keys() - singles - table.special, key=lambda piece: (-table.scores[piece], piece)
    ):
        text = decode([table.letters(piece)]).lstrip("▁")
        own = script_counts(text)
        script = max(own, key=own.__getitem__, default="")
        is_foreign = script == "Latn" and script not in scripts and not text.isascii()
        if room.get(script) and not is_foreign:
            room[script] -= 1
            kept.add(piece)
        if rare := set(table.letters(piece)) - is_whole:  # it may be the only way to spell them
            lacking |= rare
            kept.add(piece)
    trimmed = table.only(kept | singles)
    # WordPiece cuts greedily, and may now come upon such a letter alone.
    return trimmed.with_letters(lacking) if table.kind == "WordPiece" else trimmed


def _learn_merges(table: PieceTable, words: Counts, count: int) -> list[Merge]:
    """BPE's training goes on from the words as they are cut now, with a symbol for each piece."""
    symbols: dict[str, str] = {}
    spelt = [
        "".join(
            " " if piece in table.special else symbols.setdefault(piece, chr(_FIRST_SYMBOL + len(symbols)))
            for piece in pieces
        )
        for pieces in _cut(table.built(), words)
    ]
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    # Some merges give a piece that is there already.
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=len(symbols) + 2 * count, min_frequency=2, show_progress=False
    )
    learner.train_from_iterator(
        (f"{word} " * times for word, times in zip(spelt, words.values(), strict=True)), trainer
    )
    pieces = {symbol: piece for piece, symbol in symbols.items()}
    merges, new = list[Merge](), set[str]()
    for left, right in json.loads(learner.to_str())["model"]["merges"]:
        if len(new) == count:
            break
        merges.append((pieces[left], pieces[right]))
        pieces[left + right] = piece = table.joined(merges[-1])
        new |= {piece} if piece not in table.scores else set()
    return merges
