"""Trim, extend or replace a tokenizer's vocabulary, by a sample of a corpus."""

import collections
import json
import string
from collections.abc import Iterable, Mapping

import tokenizers

from xlmindic.config.adaptation import VocabularyConfig
from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError
from xlmindic.hub.tokenizers import HubTokenizer
from xlmindic.models.pretrained import Pretrained
from xlmindic.vocabulary.pieces import Merge, PieceTable, cut_words
from xlmindic.vocabulary.trim import trimmed

Counts = Mapping[str, int]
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
        letters = table.byte_alphabet or {*alphabet, *string.printable.strip()}
        table = table.only({*first, *(piece for letter in letters for piece in table.single(letter))})
    elif config.trim:
        table = trimmed(model, table, words, first, config.keep_per_script)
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


def _learn_merges(table: PieceTable, words: Counts, count: int) -> list[Merge]:
    """BPE's training goes on from the words as they are cut now, with a symbol for each piece."""
    symbols: dict[str, str] = {}
    spelt = [
        "".join(
            " " if piece in table.special else symbols.setdefault(piece, chr(_FIRST_SYMBOL + len(symbols)))
            for piece in pieces
        )
        for pieces in cut_words(table.built(), words)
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
