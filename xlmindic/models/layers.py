"""The one forward pass, and the parts from which BERT and its relatives are assembled."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from xlmindic.models.attention import attend
from xlmindic.models.attention.xla import LONGEST_WHOLE
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.dropout import dropout, split_key
from xlmindic.models.packing import Inputs, PackedBatch, positions_in
from xlmindic.models.products import einsum, matmul, project, select

INIT_STD = 0.02

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": lambda x: x * 0.5 * (1 + jax.lax.erf(x * math.sqrt(0.5))),
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


def dense_layer(weights: Mapping[str, Any], name: str, x: jax.Array) -> jax.Array:
    """One that fine-tuning adds, which is in the weights but in no family's module."""
    return matmul(x, weights[f"{name}.kernel"]) + weights[f"{name}.bias"]


def normal(rngs: nnx.Rngs, *shape: int) -> nnx.Param:
    return nnx.Param(INIT_STD * jax.random.normal(rngs.params(), shape))


def activate(name: str, x: jax.Array) -> jax.Array:
    return ACTIVATIONS[name](x.astype(jnp.float32)).astype(x.dtype)


class Dense(nnx.Module):
    """Computes in the precision of its input."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, has_bias: bool = True):
        self.kernel = normal(rngs, inputs, outputs)
        self.bias: Any = nnx.Param(jnp.zeros(outputs)) if has_bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        product = project(x, self.kernel[...])
        return product if self.bias is None else product + self.bias[...].astype(x.dtype)


class Norm(nnx.Module):
    def __init__(self, size: int, epsilon: float, has_bias: bool = True):
        self.scale = nnx.Param(jnp.ones(size))
        self.bias = nnx.Param(jnp.zeros(size)) if has_bias else None
        self.epsilon = epsilon

    def __call__(self, x: jax.Array) -> jax.Array:
        wide = x.astype(jnp.float32)
        centred = wide - wide.mean(-1, keepdims=True)
        unit = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + self.epsilon)
        scaled = unit * self.scale[...]
        return (scaled if self.bias is None else scaled + self.bias[...]).astype(x.dtype)


class Embeddings(nnx.Module):
    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs):
        self.words = normal(rngs, config.vocab_size, config.embedding_size)
        self.positions = normal(rngs, config.position_offset + config.max_length, config.embedding_size)
        self.segments = normal(rngs, config.segment_types, config.embedding_size)
        self.norm = Norm(config.embedding_size, config.norm_epsilon)
        self.config = config

    def __call__(self, inputs: Inputs, key: jax.Array | None) -> jax.Array:
        # "fill" makes an id out of range NaN; plain indexing would clamp it silently.
        rows = functools.partial(jnp.take, axis=0, mode="fill")
        positions = positions_in(inputs.documents) + self.config.position_offset
        tables, norm = (self.segments[...], self.positions[...]), self.norm
        if not self.config.layers:  # a bag of pieces. A shift of all of them would drown what they say
            tables, norm = jax.lax.stop_gradient((tables, norm))
        summed = (
            rows(self.words[...], inputs.ids) + rows(tables[0], inputs.segments) + rows(tables[1], positions)
        )
        return dropout(norm(summed), self.config.dropout, key)


class Attention(nnx.Module):
    def __init__(self, config: EncoderConfig, compute: Compute, rngs: nnx.Rngs):
        size = config.hidden_size
        self.query, self.key = Dense(size, size, rngs), Dense(size, size, rngs)
        self.value, self.output = Dense(size, size, rngs), Dense(size, size, rngs)
        self.config, self.kernel = config, compute.kernel

    def __call__(
        self,
        asking: jax.Array,
        x: jax.Array,
        documents: jax.Array,
        key: jax.Array | None,
        positions: jax.Array | None,
    ) -> jax.Array:
        """`asking` is `x`, or its states at `positions`. Each may be a plain matrix."""
        queries = self._by_head(self.query, asking, documents if positions is None else positions)
        keys, values = self._by_head(self.key, x, documents), self._by_head(self.value, x, documents)
        rate = self.config.attention_dropout
        mixed = attend(queries, keys, values, documents, None, rate, key, self.kernel, positions)
        if asking.ndim == 2:
            return self.output(mixed.reshape(asking.shape))
        kernel = self.output.kernel[...].astype(x.dtype).reshape(self.config.heads, -1, x.shape[-1])
        return einsum("bqhd,hde->bqe", mixed, kernel) + self.output.bias[...].astype(x.dtype)

    def _by_head(self, dense: Dense, x: jax.Array, tokens: jax.Array) -> jax.Array:
        if x.ndim == 2:
            return dense(x).reshape(*tokens.shape, self.config.heads, -1)
        kernel = dense.kernel[...].astype(x.dtype).reshape(x.shape[-1], self.config.heads, -1)
        return einsum("bqe,ehd->bqhd", x, kernel) + dense.bias[...].astype(x.dtype).reshape(kernel.shape[1:])


class Layer(nnx.Module):
    """A layer that can compute its output at some positions alone, as the last one often needs to."""

    def __call__(self, x: jax.Array, documents: jax.Array, key: jax.Array | None) -> jax.Array:
        # A CPU, which computes in float32, is fastest on plain matrices. A TPU would copy `x` to reshape it.
        rows = x.reshape(-1, x.shape[-1]) if x.dtype == jnp.float32 else x
        return self.at_positions(rows, documents, key, None).reshape(x.shape)

    def at_positions(
        self, x: jax.Array, documents: jax.Array, key: jax.Array | None, positions: jax.Array | None
    ) -> jax.Array:
        """What `select` would take from the whole output, or with no positions all of it."""
        raise NotImplementedError


class PostNormLayer(Layer):
    def __init__(
        self,
        config: EncoderConfig,
        compute: Compute,
        rngs: nnx.Rngs,
        drops_attention: bool = True,
        drops_output: bool = True,
    ):
        self.attention = Attention(config, compute, rngs)
        self.attention_norm = Norm(config.hidden_size, config.norm_epsilon)
        self.expand = Dense(config.hidden_size, config.ffn_size, rngs)
        self.contract = Dense(config.ffn_size, config.hidden_size, rngs)
        self.output_norm = Norm(config.hidden_size, config.norm_epsilon)
        self.activation = config.activation
        self.attention_rate = config.dropout * drops_attention
        self.output_rate = config.dropout * drops_output

    def at_positions(
        self, x: jax.Array, documents: jax.Array, key: jax.Array | None, positions: jax.Array | None
    ) -> jax.Array:
        weights_key, attention_key, output_key = split_key(key, 3)
        asking = x if positions is None else select(x, positions)
        mixed = self.attention(asking, x, documents, weights_key, positions)
        x = self.attention_norm(asking + dropout(mixed, self.attention_rate, attention_key))
        update = self.contract(activate(self.activation, self.expand(x)))
        return self.output_norm(x + dropout(update, self.output_rate, output_key))


class Decoder(nnx.Module):
    """The weights of the product that gives a logit for each piece."""

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs):
        untied = not config.tied_decoder
        self.decoder = normal(rngs, config.vocab_size, config.output_embedding_size) if untied else None
        self.bias = nnx.Param(jnp.zeros(config.vocab_size))


class MlmHead(Decoder):
    def __init__(self, config: EncoderConfig, activation: str, rngs: nnx.Rngs):
        super().__init__(config, rngs)
        self.dense = Dense(config.hidden_size, config.output_embedding_size, rngs)
        self.norm = Norm(config.output_embedding_size, config.norm_epsilon)
        self.activation = activation

    def transform(self, x: jax.Array) -> jax.Array:
        return self.norm(activate(self.activation, self.dense(x)))


def call_part(part: Callable[..., jax.Array], *arguments: Any) -> jax.Array:
    return part(*arguments)


class Encoder(nnx.Module):
    """A family's parts in order, for `config.layers` depths. Fewer layers than that are used in turn.

    The parts are called as `embeddings(inputs, key)`, `layer(x, documents, key)`, `projection(x)` and
    `final_norm(x)`. The embeddings keep their table in `words`. A layer may be a `Layer`.
    """

    def __init__(
        self,
        config: EncoderConfig,
        compute: Compute,
        embeddings: Any,
        layers: Sequence[Any],
        projection: Any = None,
        final_norm: Any = None,
    ):
        self.embeddings, self.projection, self.final_norm = embeddings, projection, final_norm
        self.layers = nnx.List(layers)
        self.config, self.compute = config, compute

    def __call__(self, inputs: Inputs, key: jax.Array | None = None) -> jax.Array:
        """The last hidden states, [batch, length, hidden]. A key turns dropout on."""
        return list(self.hidden_states(inputs, key))[-1]

    def hidden_states(
        self, inputs: Inputs, key: jax.Array | None = None, call: Callable[..., jax.Array] = call_part
    ) -> Iterator[jax.Array]:
        """The embedding output at the hidden size, then each layer's output, as transformers lists them.

        With a jitted `call`, layers of one structure share one compilation.
        """
        embedding_key, *layer_keys = split_key(key, self.config.layers + 1)
        x = call(self.embeddings, inputs, embedding_key).astype(self.compute.dtype)
        x = x if self.projection is None else call(self.projection, x)
        for depth, layer_key in enumerate(layer_keys):
            yield x
            run = functools.partial(call, self.layers[depth % len(self.layers)])
            x = (jax.checkpoint(run) if self.compute.remat else run)(x, inputs.documents, layer_key)
        yield x if self.final_norm is None else call(self.final_norm, x)

    def states_at(
        self, inputs: Inputs, output_positions: jax.Array, key: jax.Array | None = None
    ) -> jax.Array:
        """The last states at `output_positions`, as [outputs, hidden]. They are [batch, count], or flat.

        Flat ones count along the rows laid end to end, and need texts that are numbered through the whole
        batch, as `packing.fill` does.
        """
        (key, last_key), positions = split_key(key, 2), jnp.atleast_2d(output_positions)
        if not self.config.layers:
            return select(self(inputs, key), positions)
        layer = self.layers[(self.config.layers - 1) % len(self.layers)]
        *_, before, last = self.hidden_states(inputs, key)
        if not (isinstance(layer, Layer) and self._are_few(positions, inputs.ids.size)):
            return select(last, positions)
        # The last layer runs on them alone, and the compiler drops `last`.
        x = layer.at_positions(before.reshape(-1, before.shape[-1]), inputs.documents, last_key, positions)
        return x if self.final_norm is None else self.final_norm(x)

    def _are_few(self, positions: jax.Array, tokens: int) -> bool:
        """Their attention is never fused, so it must be small, and beside a fused kernel very small."""
        groups, count = positions.shape
        most = tokens // (3 if self.compute.kernel.name == "xla" else 32)
        is_small = count <= 2 * self.config.hidden_size and (groups == 1 or tokens <= groups * LONGEST_WHOLE)
        return positions.size <= most and is_small

    def read(self, batch: PackedBatch, pooling: str | None, key: jax.Array | None = None) -> jax.Array:
        """[outputs, hidden] in float32: the state at each position, or with "mean" the mean of its text."""
        if pooling != "mean":
            return self.states_at(batch.inputs, batch.output_positions, key).astype(jnp.float32)
        states = self(batch.inputs, key).reshape(-1, self.config.hidden_size).astype(jnp.float32)
        texts = batch.inputs.documents.reshape(-1)
        members = (texts[batch.output_positions, None] == texts).astype(jnp.float32)
        return matmul(members, states) / members.sum(1, keepdims=True)
