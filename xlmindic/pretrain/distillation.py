"""The objective of distillation: a student's vector for a text should point as its teacher's does."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from xlmindic.core.mesh import batch_sharding, replicated
from xlmindic.models.packing import Inputs, positions_in
from xlmindic.models.pretrained import Weights
from xlmindic.models.products import einsum
from xlmindic.models.sentence import unit
from xlmindic.models.step import Metrics, TrainState
from xlmindic.pretrain.lessons import LessonRows, texts_in_row
from xlmindic.pretrain.program import Constants, Program


@dataclass(frozen=True)
class Distillation(Program):
    """Its model is a sentence encoder."""

    held_out_measures: ClassVar = (("cosine", "cosine", "texts"),)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        assert self.model.sentence
        encoder = {name: shape for name, shape in super().shapes.items() if name.startswith("encoder.")}
        return encoder | self.model.sentence.shapes(self.model.hidden_size)

    @property
    def masked_in_row(self) -> int:
        return 0

    def _abstract_rows(self, ids: Any) -> LessonRows:
        assert self.model.sentence
        shape = (len(ids), texts_in_row(ids.shape[1]), self.model.sentence.size(self.model.hidden_size))
        return LessonRows(
            ids, ids, jax.ShapeDtypeStruct(shape, jnp.float32, sharding=batch_sharding(self.mesh))
        )

    def _cosines(self, weights: Weights, rows: LessonRows, key: jax.Array | None) -> jax.Array:
        """[rows, texts], and 0 where a row has no such text."""
        sentence, documents = self.model.sentence, rows.documents
        assert sentence
        states = self._bind(weights).encoder(Inputs(rows.ids, jnp.zeros_like(rows.ids), documents), key)
        pooled_in = documents * (positions_in(documents) == 0) if sentence.pooling == "first" else documents
        members = jax.nn.one_hot(pooled_in - 1, rows.targets.shape[1], axis=1)
        pooled = einsum("btl,blh->bth", members, states.astype(jnp.float32))
        vectors = sentence.vectors(weights, pooled / jnp.maximum(members.sum(2, keepdims=True), 1))
        return (unit(vectors) * rows.targets).sum(-1)

    def _step(
        self, state: TrainState, rows: Any, constants: Constants, stop: jax.Array, pairs: Any = None
    ) -> tuple[TrainState, Metrics]:
        def loss(weights: Weights, batch: Any, key: jax.Array) -> tuple[jax.Array, Metrics]:
            own, shares = batch
            return (shares * (1 - self._cosines(weights, own, key))).sum(), {}

        # A long text counts for more than a word, though not in proportion.
        sizes = jnp.sqrt(jax.nn.one_hot(rows.documents - 1, rows.targets.shape[1]).sum(1))
        state, metrics = self._update(
            state, (rows, sizes / sizes.sum()), jax.random.key(constants.seed), loss, constants
        )
        return state, {**metrics, "tokens": (rows.documents > 0).sum(), "stop": stop.max()}

    def _score(self, weights: Weights, rows: Any, first: jax.Array, constants: Constants) -> Metrics:
        cosines = self._cosines(jax.lax.with_sharding_constraint(weights, replicated(self.mesh)), rows, None)
        return {"cosine": cosines.sum(), "texts": rows.documents.max(1).sum()}
