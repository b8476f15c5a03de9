"""Which pieces a corpus's languages need, in text that the corpus does not have."""

import collections
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import babel
import numpy as np
import tokenizers

from xlmindic.core.groups import group_by
from xlmindic.models.pretrained import WORDS, Pretrained
from xlmindic.text.scripts import dominant_script
from xlmindic.vocabulary.pieces import PieceTable, cut_words

_LEAST_SHARE = 0.005  # of the letters, for a script to be one of the corpus's
_FEWEST_EXAMPLES = 100


def trimmed(
    model: Pretrained, table: PieceTable, words: Mapping[str, int], first: Iterable[str], keep_per_script: int
) -> PieceTable:
    """The corpus's pieces, the likeliest of its scripts and of English, and every single letter."""
    decode = tokenizers.decoders.ByteLevel().decode if table.byte_alphabet else "".join
    counts: collections.Counter[str] = collections.Counter()
    for word, count in words.items():
        counts[dominant_script(decode([word])) or ""] += count * len(word)
    scripts = {script for script, count in counts.items() if count > _LEAST_SHARE * counts.total()}

    def group(piece: str) -> str | None:
        text = decode([table.letters(piece)]).lstrip("▁")
        script = dominant_script(text) or ""
        return script if script in scripts or not script or text.isascii() else None

    singles = {piece for piece in table.scores if len(table.letters(piece)) == 1}
    longer = sorted(
        table.scores.keys() - singles - table.special, key=lambda piece: (-table.scores[piece], piece)
    )
    used = set(itertools.chain.from_iterable(cut_words(table.tokenizer, words)))
    kept, examples = {*first, *singles, *used}, used | _english_pieces(model)
    for script, pieces in group_by(longer, group).items():
        kept.update(() if script is None else _likeliest(model, pieces, examples, keep_per_script))
    # A piece may be the only way to spell one of its letters.
    whole = {letter for letter in map(table.letters, singles) if singles.issuperset(table.single(letter))}
    rare = [piece for piece in longer if not whole.issuperset(table.letters(piece))]
    table = table.only(kept.union(rare))
    # WordPiece cuts greedily, and may now come upon such a letter alone.
    return table.with_letters({*"".join(map(table.letters, rare))}) if table.kind == "WordPiece" else table


def _english_pieces(model: Pretrained) -> set[str]:
    """Of CLDR's names, in each case that headlines have. Text in most languages borrows English words."""
    english = babel.Locale("en")
    tables = (english.territories, english.currencies, english.scripts, *english.unit_display_names.values())
    texts = [
        case(name) for table in tables for name in table.values() for case in (str, str.title, str.upper)
    ]
    return {model.tokenizer.pieces[number] for ids in model.tokenizer.encode(texts) for number in ids}


def _likeliest(
    model: Pretrained, pieces: Sequence[str], examples: Collection[str], count: int
) -> Sequence[str]:
    """Among pieces of one script, from the commonest down.

    The commonest in all of a model's languages are mostly other languages'. Their embeddings tell which are
    like the `examples`.
    """
    from sklearn.linear_model import LogisticRegression

    are_examples = np.array([piece in examples for piece in pieces])
    if not 0 < count < len(pieces) or not _FEWEST_EXAMPLES <= are_examples.sum() < len(pieces):
        return pieces[:count]
    ids = {piece: number for number, piece in enumerate(model.tokenizer.pieces)}
    features = np.c_[
        model.weights[WORDS][list(map(ids.get, pieces))], np.log1p(np.arange(len(pieces)), dtype=np.float32)
    ]
    features = (features - features.mean(0)) / (features.std(0) + 1e-9)
    likeness = LogisticRegression(C=0.003).fit(features, are_examples).decision_function(features)
    return [pieces[at] for at in np.argsort(-likeness, kind="stable")[:count]]
