"""TransMI: teach a trained encoder to read transliterated text.

Each piece's transliteration joins the vocabulary, and takes its embedding from the piece that it came from.
"""

import dataclasses
import json
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import tokenizers

from xlmindic.config.training import Merge
from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.hub.normaliser_steps import TEXT_START
from xlmindic.hub.tokenizers import HubTokenizer
from xlmindic.models.pretrained import BY_PIECE, Pretrained, Weights
from xlmindic.text.pipeline import Pipeline


def adapt(model: Pretrained, merge: Merge) -> Pretrained:
    """`model` has its scheme in front. Its old pieces keep their ids, scores and embeddings."""
    old = model.tokenizer
    if not (isinstance(old, HubTokenizer) and old.pipeline and old.pipeline.schemes):
        raise XlmindicError(f"{model.name} already reads transliterated text. Remove model.transmi.")
    saved = json.loads(old.backend.to_str())
    vocabulary = saved["model"]
    if vocabulary["type"] not in ("Unigram", "WordPiece"):
        raise XlmindicError(
            f"model.transmi needs a Unigram or WordPiece tokenizer, and that of {model.name} is "
            f"{vocabulary['type']}. Start from another model, such as mBERT or XLM-R."
        )
    unigram = vocabulary["type"] == "Unigram"
    # WordPiece has no scores, but lists its longer pieces from the commonest down.
    scores = np.zeros(old.vocab_size) if unigram else -np.arange(old.vocab_size, dtype=float)
    if unigram:
        scores[: len(vocabulary["vocab"])] = [score for _, score in vocabulary["vocab"]]
    sources = {piece: _merged(ids, scores, merge) for piece, ids in _new_pieces(old, unigram).items()}
    # `pieces` holds the added tokens too, whose ids would otherwise move up behind the new ones.
    pieces = [*old.pieces, *sources]
    if unigram:
        new_scores = [scores[ids].mean() for ids in sources.values()]
        vocabulary["vocab"] = list(zip(pieces, [*scores, *new_scores], strict=True))
    else:
        vocabulary["vocab"] = {piece: number for number, piece in enumerate(pieces) if piece}
    backend = tokenizers.Tokenizer.from_str(json.dumps(saved))
    new = HubTokenizer(backend, old.special, old.pipeline, old.marks_restored)
    return dataclasses.replace(
        model,
        config=dataclasses.replace(model.config, vocab_size=new.vocab_size),
        tokenizer=new,
        identity=fingerprint([model.identity, merge, new.identity]),
        read_weights=lambda: _extended(model.read_weights(), old.vocab_size, list(sources.values())),
    )


def _new_pieces(tokenizer: HubTokenizer, unigram: bool) -> dict[str, list[int]]:
    """The transliterations that the vocabulary lacks, each with the ids of the pieces that give it."""
    backend, mark = tokenizer.backend, "▁" if unigram else "##"
    assert tokenizer.pipeline
    unchanged = Pipeline((), tokenizer.pipeline.normaliser)
    added, known = backend.get_added_tokens_decoder(), set(tokenizer.pieces)
    in_context = _outputs(tokenizer.pipeline)
    whole: dict[str, list[int]] = defaultdict(list)
    letters: dict[str, list[int]] = defaultdict(list)
    for number, piece in enumerate(tokenizer.pieces):
        text = piece.removeprefix(mark)
        if number in added or (spelling := tokenizer.pipeline(text)) == unchanged(text):
            continue
        if spelling := _as_read(backend, spelling):
            whole[piece.removesuffix(text) + spelling].append(number)
        # A word may be cut anywhere, and would be unknown for want of one letter.
        for letter in set(spelling + _as_read(backend, in_context.get(text, ""))):
            for prefix in ("",) if unigram else ("", mark):
                letters[prefix + letter].append(number)
    return {piece: ids for piece, ids in sorted((letters | whole).items()) if piece not in known}


def _outputs(pipeline: Pipeline) -> dict[str, str]:
    """All that each letter can become, as ड becomes ṛ before a nukta that is a piece of its own."""
    outputs: dict[str, str] = defaultdict(str)
    for table in (table for scheme in pipeline.schemes for table in scheme.tables):
        for key, output in table.entries():
            outputs[key] += f"{output} "
    return {key: "".join(unicodedata.normalize("NFC", text).split()) for key, text in outputs.items()}


def _as_read(backend: tokenizers.Tokenizer, text: str) -> str:
    """After the encoder's own normaliser, which may lower the case or strip accents."""
    normaliser = backend.normalizer
    return normaliser.normalize_str(text).removeprefix(TEXT_START) if text and normaliser else text


def _merged(ids: list[int], scores: np.ndarray, merge: Merge) -> list[int]:
    """The sources whose mean a new piece takes."""
    return ids if merge == "average" else [(max if merge == "max" else min)(ids, key=scores.__getitem__)]


def _extended(weights: Weights, old_size: int, sources: Sequence[list[int]]) -> Weights:
    """Some checkpoints have spare rows past their tokenizer's last id, which go."""
    tables = {name: weights[name] for name in BY_PIECE if name in weights}
    return weights | {
        name: np.concatenate([table[:old_size], *(table[ids].mean(0)[None] for ids in sources)])
        for name, table in tables.items()
    }
