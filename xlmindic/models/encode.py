"""Inference with a trained encoder: a vector for each text, and the likeliest tokens under a mask."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError
from xlmindic.core.mesh import batch_sharding, make_mesh, replicated
from xlmindic.models.attention.choice import checked_kernel
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.families import model_skeleton
from xlmindic.models.foreign import ForeignModel
from xlmindic.models.layers import call_part
from xlmindic.models.packing import Inputs, Shape, Text, fill, share_out, tokens_at_once
from xlmindic.models.pretrained import Pretrained, Weights

_BATCH_TOKENS = 1024  # on each device
_SHORTEST_ROW, _ROW_FOR_SENTENCES = 32, 128
_TRACKED_ABOVE = 1000  # texts


class Placed(NamedTuple):
    """What is in each cell of a batch: [rows, length]."""

    text: np.ndarray  # its text's number; −1 on padding
    position: np.ndarray  # its place in that text


class Reading(NamedTuple):
    """Where a text's vector is taken. One layer past the last is a sentence encoder's own vector."""

    layer: int
    pooling: str
    prompt: str
    max_length: int


def reading_of(model: Pretrained, layer: int | None = None, pooling: str | None = None) -> Reading:
    """With neither, it is a sentence encoder's own vector, and any other model's mean at the last layer."""
    config, depths = model.config, range(model.config.layers + 1)
    if config.sentence and layer is None and pooling is None:
        return Reading(
            len(depths), config.sentence.pooling, config.sentence.prompt, config.sentence.max_length
        )
    if layer is not None and layer not in range(-len(depths), len(depths)):
        raise XlmindicError(f"{model.name} has no layer {layer!r}. Choose from 0 to {depths[-1]}.")
    if pooling not in (None, "mean", "first"):
        raise XlmindicError(f"pooling is {pooling!r}. Choose 'mean' or 'first'.")
    return Reading(depths[-1 if layer is None else layer], pooling or "mean", "", config.max_length)


def encode(
    model: Pretrained, texts: Sequence[str], layer: int | None = None, pooling: str | None = None
) -> np.ndarray:
    """[texts, width], from text as people write it. Layer 0 is the embeddings; the mean includes [CLS]."""
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise XlmindicError("encode takes a list of strings. For one text, pass [text].")
    reading = reading_of(model, layer, pooling)
    vectors, are_cut = read_texts(model, texts, reading, tracked=len(texts) > _TRACKED_ABOVE)
    if cut := sum(are_cut):
        progress.warn(
            f"{cut:,} of {len(texts):,} texts were cut to the {reading.max_length} tokens that {model.name} "
            "takes."
        )
    return vectors


def read_texts(
    model: Pretrained, texts: Sequence[str], reading: Reading, tracked: bool = True, dtype: str = "float32"
) -> tuple[np.ndarray, list[bool]]:
    """Each one's vector, and whether it was cut."""
    if len(texts) == 0:
        return read_texts(model, [""], reading, tracked=False)[0][:0], []
    pieces, room = model.tokenizer.encode([reading.prompt + text for text in texts]), reading.max_length - 2
    framed = frame(model, [ids[:room] for ids in pieces])
    pooled = pooled_states(model, framed, [reading.layer], reading.pooling, tracked=tracked, dtype=dtype)
    return np.array(pooled[reading.layer]), [len(ids) > room for ids in pieces]


def pooling_shares(placed: Placed, lengths: np.ndarray, pooling: str) -> np.ndarray:
    """The weight of each cell of a batch in its text's vector."""
    length = lengths[placed.text]
    shares = 1 / length if pooling == "mean" else placed.position == (0 if pooling == "first" else length - 1)
    return (shares * (placed.text >= 0)).astype(np.float32)


def poolings_of(model: Pretrained | ForeignModel, layers: Sequence[int], pooling: str) -> dict[int, str]:
    """A sentence encoder's own vector is pooled in its own way."""
    last, sentence = model.config.layers, model.sentence
    return {layer: sentence.pooling if sentence and layer > last else pooling for layer in layers}


def with_sentence_vector(model: Pretrained | ForeignModel, pooled: dict[int, Any]) -> dict[int, jax.Array]:
    if model.sentence and (own := model.config.layers + 1) in pooled:
        pooled[own] = model.sentence.vectors(model.weights, pooled[own])
    return pooled


def on_devices(model: Pretrained) -> Pretrained:
    """The same model with its weights in place, for many calls that would each copy them there."""
    place = functools.partial(jax.device_put, device=replicated(make_mesh(jax.local_devices())))
    return dataclasses.replace(model, read_weights=lambda: place(model.weights))


def frame(model: Pretrained, pieces: Sequence[list[int]]) -> list[np.ndarray]:
    """Each text's ids, cut to the model's length, with the special tokens."""
    room = model.config.max_length - 2
    framed = [np.array(model.tokenizer.frame(ids[:room])[0], np.int32) for ids in pieces]
    if (top := np.concatenate(framed).max()) >= model.config.vocab_size:
        raise XlmindicError(
            f"The tokenizer of {model.name} gave the id {top}, and the model has only "
            f"{model.config.vocab_size}. Use the tokenizer that the model was trained with."
        )
    return framed


def pooled_states(
    model: Pretrained,
    framed: Sequence[np.ndarray],
    layers: Sequence[int],
    pooling: str,
    batch_tokens: int = _BATCH_TOKENS,
    each_batch: Callable[[Placed, dict[int, jax.Array]], None] | None = None,
    tracked: bool = True,
    dtype: str = "float32",
) -> dict[int, jax.Array]:
    """[texts, hidden] for each layer, left on the devices. `each_batch` sees the states before pooling."""
    mesh = make_mesh(jax.local_devices())
    weights = {name: array for name, array in model.weights.items() if name.startswith("encoder.")}
    shape, lengths = (len(framed), model.config.hidden_size), np.array(list(map(len, framed)))
    kernel = checked_kernel(model.config, mesh, dtype, _power_of_two(int(lengths.max())), training=False)
    skeleton = model_skeleton(model.config, Compute(dtype, kernel=kernel))
    encoder = skeleton.bind(jax.device_put(weights, replicated(mesh))).encoder
    sums = {layer: jax.device_put(np.zeros(shape, np.float32), replicated(mesh)) for layer in layers}
    poolings = poolings_of(model, layers, pooling)
    bar = progress.track(f"Encoding with {model.name}", len(framed), "sentences")
    with bar if tracked else contextlib.nullcontext(lambda _count: None) as advance:
        for inputs, placed in packed_batches(framed, batch_tokens, mesh.size):
            every = encoder.hidden_states(jax.device_put(inputs, batch_sharding(mesh)), call=_call_compiled)
            wanted = itertools.islice(every, max(layers) + 1)
            depths = {layer: min(layer, model.config.layers) for layer in layers}
            kept = {depth: x for depth, x in enumerate(wanted) if depth in depths.values()}
            states = {layer: kept[depth] for layer, depth in depths.items()}
            shares = {layer: pooling_shares(placed, lengths, own) for layer, own in poolings.items()}
            # Waiting for the batch before keeps one in flight, and the progress honest.
            jax.block_until_ready(sums)
            sums = _pool(sums, states, placed.text, shares, mesh)
            if each_batch:
                each_batch(placed, states)
            advance(int(((placed.text >= 0) & (placed.position == 0)).sum()))
        return jax.block_until_ready(with_sentence_vector(model, sums))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def packed_batches(
    framed: Sequence[np.ndarray], batch_tokens: int, devices: int
) -> Iterator[tuple[Inputs, Placed]]:
    """Rows are a power of two long, and each batch has the shortest that holds the longest text left."""
    total = sum(map(len, framed))
    tokens = tokens_at_once(batch_tokens, total, devices)
    # A row that holds three texts or so has little padding. A longer one makes attention dearer.
    roomy = _power_of_two(min(3 * total // len(framed), total))
    shortest = max(min(roomy, _ROW_FOR_SENTENCES), _SHORTEST_ROW)

    def shape_for(longest: int) -> Shape:
        length = max(shortest, _power_of_two(longest))
        return Shape(max(tokens // length, 1) * devices, length, output_positions=0)

    texts = [Text(ids, (0,), output_positions=(), targets=()) for ids in framed]
    for shape, placed in share_out(texts, shape_for, best_fit=True):
        inputs = fill(shape, ((start, texts[index]) for start, index in placed)).inputs
        starts, numbers = np.array([(0, -1), *placed], np.int32).T[:, inputs.documents]
        yield inputs, Placed(numbers, np.arange(numbers.size).reshape(numbers.shape) - starts)


@jax.jit
def _call_compiled(part: Any, *arguments: Any) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return call_part(part, *arguments)


@functools.partial(jax.jit, static_argnames="mesh", donate_argnames="sums")
def _pool(
    sums: dict[int, jax.Array], states: dict[int, jax.Array], text: jax.Array, shares: Any, mesh: Mesh
) -> dict[int, jax.Array]:
    # Gathering the batch costs less than adding up every device's copy of all the sums.
    states = jax.lax.with_sharding_constraint(states, replicated(mesh))
    return {layer: sums[layer].at[text].add(states[layer] * shares[layer][..., None]) for layer in sums}


def fill_mask(model: Pretrained, text: str, top_k: int = 5) -> list[Any]:
    """As transformers' pipeline: the likeliest tokens as dicts, or for several masks a list for each."""
    tokenizer, special = model.tokenizer, model.tokenizer.special
    if special.mask < 0 or not model.has_mlm_head:
        raise XlmindicError(f"{model.name} has no masked-language-model head. Load a pretrained model.")
    if not isinstance(top_k, int) or top_k < 1:
        raise XlmindicError(f"top_k is {top_k!r}. Give a whole number, at least 1.")
    if not isinstance(text, str) or special.mask not in (pieces := tokenizer.encode_marked(text)):
        raise XlmindicError(f"fill_mask takes one string that holds {tokenizer.pieces[special.mask]}.")
    if (size := len(pieces) + 2) > (longest := model.config.max_length):
        raise XlmindicError(f"The text has {size:,} tokens, and {model.name} takes {longest}. Shorten it.")
    [ids] = frame(model, [pieces])
    masks = np.flatnonzero(ids == special.mask)
    probabilities = np.asarray(jax.nn.softmax(outputs_at(model, ids, masks)))

    def answer(at: int, token: int, score: float) -> dict[str, Any]:
        filled = [*ids[:at].tolist(), token, *ids[at + 1 :].tolist()]
        whole = tokenizer.spell([each for each in filled if each != special.pad], with_special=len(masks) > 1)
        return {"score": score, "token": token, "token_str": tokenizer.spell([token]), "sequence": whole}

    results = [
        [answer(at, token, float(row[token])) for token in np.argsort(-row, kind="stable")[:top_k].tolist()]
        for at, row in zip(masks.tolist(), probabilities, strict=True)
    ]
    return results if len(masks) > 1 else results[0]


def outputs_at(model: Pretrained, ids: np.ndarray, output_positions: np.ndarray) -> np.ndarray:
    """The MLM logits at some positions of one framed text or, with no such head, the last states."""
    [(inputs, _)] = packed_batches([ids], batch_tokens=1, devices=1)
    return np.asarray(_outputs_at(model.config, model.weights, inputs, output_positions))


@functools.partial(jax.jit, static_argnums=0)
def _outputs_at(
    config: EncoderConfig, weights: Weights, inputs: Inputs, output_positions: jax.Array
) -> jax.Array:
    module = model_skeleton(config, Compute()).bind(weights)
    states = module.encoder(inputs)[0, output_positions]
    return module.mlm_logits(states) if "mlm.bias" in weights else states
