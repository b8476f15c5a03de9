"""The embeddings of a changed vocabulary. An old piece keeps its own, and a new one starts from those."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse
import tokenizers
from jax.experimental import multihost_utils

from xlmindic.models.pretrained import BY_PIECE, Pretrained, Weights
from xlmindic.pretrain.batches import PackedCorpus
from xlmindic.pretrain.first_weights import neighbour_counts, piece_vectors
from xlmindic.pretrain.teacher import unit_rows
from xlmindic.tokenizer.base import Tokenizer
from xlmindic.vocabulary.pieces import PieceTable

_AUXILIARY_SIZE, _FEWEST_SIGHTINGS, _MOST_SOURCES = 100, 10, 64


def new_pieces(old: Tokenizer, new: Tokenizer) -> np.ndarray:
    known = set(old.pieces)
    return np.array([piece not in known for piece in new.pieces])


def changed_weights(model: Pretrained, new: Tokenizer, init: str, seed: int, corpus: PackedCorpus) -> Weights:
    """Every host calls this."""
    ids, old_size = (
        {piece: number for number, piece in enumerate(model.tokenizer.pieces)},
        model.config.vocab_size,
    )
    letters: dict[str, int] = {}  # that it had no piece for. Each is drawn like the old embeddings
    cut = functools.cache(lambda: _cutter(PieceTable.of(model.tokenizer)))
    parts = [
        [ids[piece]]
        if piece in ids
        else [
            each if isinstance(each, int) else letters.setdefault(each, old_size + len(letters))
            for each in cut()(piece)
        ]
        for piece in new.pieces
    ]
    sizes = np.array(list(map(len, parts)))
    shares = np.repeat(1 / sizes, sizes).astype(np.float32)
    shape = (len(parts), old_size + len(letters))
    means = scipy.sparse.csr_array((shares, np.concatenate(parts), [0, *sizes.cumsum()]), shape)
    if init == "focus" and (are_new := new_pieces(model.tokenizer, new)).any():
        means = _focus(are_new, neighbour_counts(corpus, new.vocab_size, seed), seed) @ means
    random, weights = np.random.default_rng(seed), model.weights

    def changed(table: np.ndarray) -> np.ndarray:
        sample = table[:: len(table) // 10_000 + 1]
        drawn = sample.mean(0) + sample.std(0) * random.standard_normal(
            (len(letters), *table.shape[1:]), np.float32
        )
        return np.asarray(means[:, :old_size] @ table + means[:, old_size:] @ drawn, np.float32)

    return weights | {name: changed(weights[name]) for name in BY_PIECE if name in weights}


def _cutter(table: PieceTable) -> Callable[[str], Sequence[int | str]]:
    """From a new piece to the ids of the old ones that spell it, or else to its letters, known or not."""
    old = table.tokenizer
    ids, at_start = old.backend.get_vocab(with_added_tokens=False), old.backend.model
    within = at_start
    if table.kind == "WordPiece":
        continuing = {piece: at for piece, at in ids.items() if piece != table.letters(piece)}
        starts = {table.letters(piece): at for piece, at in continuing.items()}
        unknown = old.pieces[old.special.unk]
        within = tokenizers.models.WordPiece(
            continuing | starts | {unknown: old.special.unk},
            unk_token=unknown,
            continuing_subword_prefix=table.prefix,
        )

    def cut(piece: str) -> Sequence[int | str]:
        letters = table.letters(piece)
        found = [token.id for token in (at_start if piece == letters else within).tokenize(letters)]
        if found and old.special.unk not in found:
            return found
        return [
            next((ids[each] for each in table.single(letter) if each in ids), letter) for letter in letters
        ]

    return cut


def _focus(are_new: np.ndarray, counts: scipy.sparse.csr_array, seed: int) -> scipy.sparse.csr_array:
    """[pieces, pieces]. A new one is the sparsemax mean of the old ones that the corpus uses most like it.

    This is FOCUS (Dobler and de Melo, 2023), with vectors from counts in place of fastText's. A piece that is
    too rare for it stays as it is.
    """
    size = min(_AUXILIARY_SIZE, len(are_new) // 2)
    # Hosts may round differently, and must start alike.
    vectors = unit_rows(multihost_utils.broadcast_one_to_all(piece_vectors(counts, size, seed)))
    is_common = counts.sum(1) >= _FEWEST_SIGHTINGS
    old, mixing = (
        np.flatnonzero(is_common & ~are_new),
        scipy.sparse.eye_array(len(are_new), format="lil", dtype=np.float32),
    )
    anchors = vectors[old]
    for piece in np.flatnonzero(is_common & are_new) if len(old) else ():
        cosines = anchors @ vectors[piece]
        nearest = np.argsort(-cosines)[:_MOST_SOURCES]
        mixing[piece, piece], mixing[piece, old[nearest]] = 0, sparsemax(cosines[nearest])
    return mixing.tocsr()


def sparsemax(descending: np.ndarray) -> np.ndarray:
    """The nearest point whose entries are at least 0 and sum to 1 (Martins and Astudillo, 2016)."""
    thresholds = (descending.cumsum() - 1) / np.arange(1, len(descending) + 1)
    return np.maximum(descending - thresholds[descending > thresholds][-1], 0)
