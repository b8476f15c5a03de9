"""What pretraining asks of a model: masked tokens, perhaps sentence order, and perhaps to match pairs.

Rows are masked and their segments swapped on the device, under vmap.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from xlmindic.config.training import Masking
from xlmindic.models.dropout import split_key
from xlmindic.models.families import MaskedLanguageModel
from xlmindic.models.packing import Inputs, positions_in
from xlmindic.models.step import Metrics
from xlmindic.pretrain.batches import Rows
from xlmindic.pretrain.cross_entropy import cross_entropy
from xlmindic.tokenizer.base import SpecialIds

# ALBERT's spans have n = 1, 2 or 3 words, with probability proportional to 1 / n.
_SPAN_WEIGHTS = (1, 1 / 2, 1 / 3)
_PAIR_TEMPERATURE = 0.1


class Targets(NamedTuple):
    """A fixed number of slots keeps shapes static. One that holds no target has the weight 0."""

    positions: jax.Array
    labels: jax.Array
    weights: jax.Array


def _targets(chosen: jax.Array, labels: jax.Array, slots: int) -> Targets:
    positions = jnp.argsort(~chosen, stable=True)[:slots]
    return Targets(positions, labels[positions].astype(jnp.int32), chosen[positions].astype(jnp.float32))


def target_slots(length: int, rate: float, masking: Masking) -> int:
    """Spans are taken whole, so they need some room past the average."""
    return min(math.ceil(length * rate) + (0 if masking == "token" else 3), length)


def is_text(ids: jax.Array, special: SpecialIds) -> jax.Array:
    return (ids != special.pad) & (ids != special.cls) & (ids != special.sep) & (ids != special.mask)


def mask_row(
    key: jax.Array,
    ids: jax.Array,
    word_starts: jax.Array,
    special: SpecialIds,
    rate: float | jax.Array,
    masking: Masking,
    slots: int,
) -> tuple[jax.Array, Targets, jax.Array]:
    """The corrupted ids, the targets, and which targets became [MASK] and were not kept or made random."""
    # One draw for everything: each call of the generator adds to the compile time.
    span_draws, turn_draws, rounding, action, token_draws = jax.random.uniform(key, (5, len(ids)))
    text = is_text(ids, special)
    starts = _span_starts(span_draws, text, word_starts[ids], masking, longest_word=max(slots // 2, 2))
    chosen = _choose_spans(turn_draws, text, starts, rate * text.sum() + rounding[0] - 0.5, slots)

    hidden = chosen & (action < 0.8)
    random_ids = jnp.minimum(token_draws * len(word_starts), len(word_starts) - 1).astype(ids.dtype)
    swapped = chosen & (action >= 0.9) & is_text(random_ids, special)
    corrupted = jnp.where(hidden, special.mask, jnp.where(swapped, random_ids, ids))
    targets = _targets(chosen, ids, slots)
    return corrupted, targets, hidden[targets.positions]


def _last_start(starts: jax.Array) -> jax.Array:
    return jax.lax.cummax(jnp.where(starts, jnp.arange(len(starts)), 0))


def _span_starts(
    draws: jax.Array, text: jax.Array, begins_word: jax.Array, masking: Masking, longest_word: int
) -> jax.Array:
    """Cuts the row into spans, of which none crosses a special token."""
    if masking == "token":
        return text
    opens_segment = text & ~jnp.roll(text, 1)
    index = jnp.arange(len(text))
    # Text with no spaces, such as Thai, has words too long to be masked whole. They count as several.
    words = text & ((index - _last_start(begins_word | opens_segment)) % longest_word == 0)
    if masking == "word":
        return words
    lengths = 1 + (draws[:, None] * sum(_SPAN_WEIGHTS) >= np.cumsum(_SPAN_WEIGHTS[:-1])).sum(1)
    opens_span = jnp.zeros(len(text) + 1, bool).at[jnp.cumsum(lengths) + 1].set(True, mode="drop")
    return opens_segment | (words & opens_span[jnp.cumsum(words)])


def _choose_spans(
    draws: jax.Array, text: jax.Array, starts: jax.Array, budget: jax.Array, slots: int
) -> jax.Array:
    """Takes spans in random order, and the last one if half of it fits: so the budget is met on average."""
    turns = jnp.where(text, draws[_last_start(starts)], 2)
    turns, places = jax.lax.sort((turns, jnp.arange(len(text))), num_keys=1)
    # A span's tokens share a turn. These count the tokens taken before it, and with it.
    before = _last_start(turns != jnp.roll(turns, 1))
    through = len(text) - _last_start((turns != jnp.roll(turns, -1))[::-1])[::-1]
    fits = (before + through <= 2 * budget) & (through <= slots)
    return text & jax.lax.sort((places, fits), num_keys=1)[1]


def shuffle_row(
    key: jax.Array, ids: jax.Array, documents: jax.Array, word_starts: jax.Array, special: SpecialIds
) -> tuple[Inputs, Targets]:
    """`[CLS] A B [SEP] [SEP]` becomes `[CLS] A [SEP] B [SEP]` or `[CLS] B [SEP] A [SEP]`."""
    cut_draws, swap_draws = jax.random.uniform(key, (2, len(ids)))
    index, place = jnp.arange(len(ids)), positions_in(documents)
    opening = index - place

    def over_text(reduce: Callable[..., jax.Array], values: jax.Array) -> jax.Array:
        return reduce(values, documents, len(ids) + 1)[documents]

    size = over_text(jax.ops.segment_sum, jnp.ones_like(index)) - 3
    draws = jnp.where(word_starts[ids] & is_text(ids, special) & (place > 1), cut_draws, -1)
    best = over_text(jax.ops.segment_max, draws)
    cut, is_cut = over_text(jax.ops.segment_min, jnp.where(draws == best, index, len(ids))), best >= 0
    size_a = jnp.where(is_cut, cut - opening - 1, size)
    swapped = is_cut & (swap_draws[opening] < 0.5)

    size_first = jnp.where(swapped, size - size_a, size_a)
    in_second = place > size_first + 1
    source = jnp.where(
        in_second, place - 1 - swapped * size_first, jnp.where(place > 0, place + swapped * size_a, 0)
    )
    source = jnp.where((place == size_first + 1) | (place == size + 2), size + 1, source)
    # A text of one word has no second segment, and its spare [SEP] becomes padding.
    real = (documents > 0) & (is_cut | ~in_second)
    inputs = Inputs(
        jnp.where(real, ids[opening + source], special.pad),
        (real & in_second).astype(jnp.int32),
        jnp.where(real, documents, 0),
    )
    # The label at [CLS] is 1 where the segments were swapped. Texts past the last slot have none.
    return inputs, _targets(real & is_cut & (place == 0), swapped, max(len(ids) // 16, 2))


class MaskedBatch(NamedTuple):
    inputs: Inputs
    tokens: Targets
    hidden: jax.Array  # which of `tokens` the model sees as [MASK]
    order: Targets | None


@dataclass(frozen=True)
class Objective:
    special: SpecialIds
    masking: Masking
    mask_rate: float
    sentence_order: bool
    later_rates: tuple[tuple[int, float], ...] = ()  # each with the steps that come before it

    def slots(self, length: int) -> int:
        return target_slots(length, max([self.mask_rate, *dict(self.later_rates).values()]), self.masking)

    def prepare(
        self,
        key: jax.Array,
        rows: Rows,
        numbers: jax.Array,
        word_starts: jax.Array,
        step: int | jax.Array = 0,
    ) -> MaskedBatch:
        """A row's randomness comes from its number, so it is the same in any batch and on any mesh."""
        rate: float | jax.Array = self.mask_rate
        for first, later in self.later_rates:
            rate = jnp.where(step >= first, later, rate)
        return jax.vmap(functools.partial(self._prepare_row, key, word_starts, rate))(rows, numbers)

    def _prepare_row(
        self, key: jax.Array, word_starts: jax.Array, rate: float | jax.Array, row: Rows, number: jax.Array
    ) -> MaskedBatch:
        order_key, mask_key = jax.random.split(jax.random.fold_in(key, number))
        inputs, order = Inputs(row.ids, jnp.zeros_like(row.ids), row.documents), None
        if self.sentence_order:
            inputs, order = shuffle_row(order_key, row.ids, row.documents, word_starts, self.special)
        ids, tokens, hidden = mask_row(
            mask_key, inputs.ids, word_starts, self.special, rate, self.masking, self.slots(len(row.ids))
        )
        return MaskedBatch(inputs._replace(ids=ids), tokens, hidden, order)


def averaged(batch: MaskedBatch) -> MaskedBatch:
    """Weighted so that sums over any split of the rows add up to means over the whole batch."""

    def normalise(targets: Targets) -> Targets:
        return targets._replace(weights=targets.weights / jnp.maximum(targets.weights.sum(), 1))

    return batch._replace(tokens=normalise(batch.tokens), order=batch.order and normalise(batch.order))


def pretraining_loss(
    model: MaskedLanguageModel, batch: MaskedBatch, key: jax.Array | None = None, mesh: Mesh | None = None
) -> tuple[jax.Array, Metrics]:
    """Weighted sums over the batch's targets."""
    (encoder_key, order_key), tokens, order = split_key(key, 2), batch.tokens, batch.order
    output_positions = jnp.concatenate([tokens.positions, order.positions], 1) if order else tokens.positions
    states = model.encoder.states_at(batch.inputs, output_positions, encoder_key).reshape(
        *output_positions.shape, -1
    )
    masked, first = (x.reshape(-1, x.shape[-1]) for x in jnp.split(states, [tokens.positions.shape[1]], 1))
    decoder = model.mlm_inputs(masked), model.output_embeddings, model.mlm.bias[...]
    loss, losses, right = cross_entropy(*decoder, tokens.labels.ravel(), tokens.weights.ravel(), mesh)
    metrics = {"mlm_loss": loss, "accuracy": right.sum(), "mask_loss": (losses * batch.hidden.ravel()).sum()}
    if order is None:
        return loss, metrics
    logits, labels, weights = (
        model.order_logits(first, order_key),
        order.labels.ravel(),
        order.weights.ravel(),
    )
    order_loss = (optax.softmax_cross_entropy_with_integer_labels(logits, labels) * weights).sum()
    metrics |= {"order_loss": order_loss, "order_accuracy": ((logits.argmax(-1) == labels) * weights).sum()}
    return loss + order_loss, metrics


def contrastive_loss(
    model: MaskedLanguageModel, pairs: Rows, weight: float, key: jax.Array | None = None
) -> tuple[jax.Array, Metrics]:
    """Each text must pick its other form from all the step's texts, by the cosine of their mean states.

    Texts in its own script are among the wrong answers, so the model cannot win by keeping scripts apart.
    """
    ids, documents = (array.reshape(2 * len(array), -1) for array in pairs)
    states = model.encoder(Inputs(ids, jnp.zeros_like(ids), documents), key).astype(jnp.float32)
    sums = (states * (documents > 0)[..., None]).sum(1)
    directions = sums * jax.lax.rsqrt((sums * sums).sum(1, keepdims=True) + 1e-12)
    texts = jnp.arange(len(ids))
    is_partner = texts == (texts ^ 1)[:, None]
    cosines = jnp.matmul(directions, directions.T, precision="highest")
    logits = jnp.where(texts == texts[:, None], -jnp.inf, cosines / _PAIR_TEMPERATURE)
    loss = -jnp.where(is_partner, jax.nn.log_softmax(logits), 0).sum() / len(ids)
    return weight * loss, {"pair_loss": loss, "pair_accuracy": (logits.argmax(1) == texts ^ 1).mean()}
