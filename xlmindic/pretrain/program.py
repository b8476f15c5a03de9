"""The compiled parts of a pretraining run. Training runs them, and `plan` compiles the very same step."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from xlmindic.config.training import PretrainConfig, SignalConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.mesh import batch_sharding, replicated, state_sharding
from xlmindic.models.attention.choice import checked_kernel, kernel_for
from xlmindic.models.config import Compute, EncoderConfig, Kernel, fastest_dtype
from xlmindic.models.families import MaskedLanguageModel, family_of, model_skeleton
from xlmindic.models.optimizers import make_optimizer
from xlmindic.models.pretrained import BY_PIECE, Weights
from xlmindic.models.step import Loss, Metrics, TrainState, start_state, train_step
from xlmindic.pretrain.batches import RowLayout, Rows
from xlmindic.pretrain.objective import Objective, averaged, contrastive_loss, pretraining_loss
from xlmindic.tokenizer.base import SpecialIds

HELD_OUT_MASK_RATE = 0.15  # whatever training uses, so that runs and phases can be compared


class Constants(NamedTuple):
    """Arguments, and not part of the program, so that arms and seeds share one compilation."""

    seed: Any
    word_starts: Any
    learning_pieces: Any = None  # for each piece, whether it learns while the rest is frozen


@dataclass(frozen=True)
class Program:
    model: EncoderConfig
    settings: PretrainConfig
    special: SpecialIds
    mesh: Mesh
    signal: SignalConfig | None = None
    continued: bool = False  # from a trained model's weights
    kernel: Kernel | None = None  # by default the devices', unchecked
    learning: tuple[str, ...] | None = None  # the weights that learn, where the rest is frozen
    table: str = "pretrain"  # of the study file, for messages

    # Each with the sum and the count that it is made of.
    held_out_measures: ClassVar[Sequence[tuple[str, str, str]]] = (
        ("loss", "mlm_loss", "targets"),
        ("mask_loss", "mask_loss", "masks"),
        ("accuracy", "accuracy", "targets"),
    )

    def __post_init__(self) -> None:
        check_batch(self.settings, self.mesh.size, self.signal, self.table)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return model_skeleton(self.model, self.compute).shapes

    @property
    def masked_in_row(self) -> int:
        return self.objective.slots(self.settings.sequence_length)

    @property
    def pair_shape(self) -> tuple[int, int]:
        """How many pairs a step's contrastive loss reads, and the length of each of their two texts."""
        if not (self.signal and self.signal.contrastive_weight):
            return 0, 0
        return self.signal.pairs or self.settings.batch_size, self.signal.pair_length

    @property
    def objective(self) -> Objective:
        masking = self.settings.masking or family_of(self.model).masking
        later_rates = self.settings.by_phase("mask_rate")
        return Objective(self.special, masking, self.settings.mask_rate, self.layout.paired, later_rates)

    @property
    def layout(self) -> RowLayout:
        return layout_of(self.model, self.settings, self.special)

    @property
    def platform(self) -> str:
        return self.mesh.devices.flat[0].platform

    @property
    def microbatches(self) -> int:
        return self.settings.microbatches or 1

    @property
    def compute(self) -> Compute:
        precision = self.settings.precision
        dtype = fastest_dtype(self.platform) if precision == "auto" else precision
        return Compute(dtype, self.settings.remat, self.kernel or kernel_for(self.model, self.mesh, True))

    def checked(self) -> "Program":
        """With XLA's attention, unless the devices' kernel agrees with it on them."""
        compute = self.compute
        kernel = checked_kernel(self.model, self.mesh, compute.dtype, self.settings.sequence_length, True)
        return self if kernel == compute.kernel else replace(self, kernel=kernel)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        settings = self.settings
        return make_optimizer(
            name=settings.optimizer,
            learning_rate=settings.learning_rate,
            warmup_steps=settings.warmup,
            steps=settings.steps,
            steady_until=settings.steady_until,
            weight_decay=settings.weight_decay,
            clip_norm=settings.clip_norm,
            epsilon=settings.epsilon,
            beta2=settings.beta2,
            decays_untrained=not self.continued,
        )

    @functools.cached_property
    def abstract_state(self) -> TrainState:
        """Shapes, types and shardings."""
        weights = {name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in self.shapes.items()}
        state = jax.eval_shape(functools.partial(start_state, optimizer=self.optimizer), weights)
        return jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            state,
            state_sharding(self.mesh, state),
        )

    @functools.cached_property
    def start(self) -> Any:
        """weights -> state"""
        shardings = state_sharding(self.mesh, self.abstract_state)
        return jax.jit(functools.partial(start_state, optimizer=self.optimizer), out_shardings=shardings)

    @functools.cached_property
    def step(self) -> Any:
        """(state, rows, constants, stop[, pairs]) -> (state, metrics). The old state is donated.

        `stop` has a number for each device, and its maximum comes back among the metrics. That is how all
        hosts learn, at the same step, that one of them was told to stop.
        """
        shardings = (state_sharding(self.mesh, self.abstract_state), replicated(self.mesh))
        return jax.jit(self._step, donate_argnums=0, out_shardings=shardings)

    @functools.cached_property
    def score(self) -> Any:
        """(weights, rows, number of the first row, constants) -> sums over the rows' targets"""
        return jax.jit(self._score, out_shardings=replicated(self.mesh))

    def lower_step(self, platform: str | None = None) -> jax.stages.Lowered:
        """Needs no data, and no real devices. For another `platform` than theirs it cannot be compiled."""

        def array(shape: tuple[int, ...], dtype: Any = jnp.int32, split: bool = True) -> Any:
            sharding = (batch_sharding if split else replicated)(self.mesh)
            return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

        rows = array((self.settings.batch_size, self.settings.sequence_length))
        flags = array((self.model.vocab_size,), bool, split=False)
        constants = Constants(array((), split=False), flags, flags if self.learning else None)
        count, length = self.pair_shape
        pairs = Rows(*[array((count, 2 * length))] * 2) if count else None
        stop = array((self.mesh.size,))
        traced = self.step.trace(self.abstract_state, self._abstract_rows(rows), constants, stop, pairs)
        return traced.lower(lowering_platforms=(platform,) if platform else None)

    def _abstract_rows(self, ids: Any) -> Any:
        return Rows(ids, ids)

    def _update(
        self, state: TrainState, batch: Any, key: jax.Array, loss: Loss, constants: Constants, **more: Any
    ) -> tuple[TrainState, Metrics]:
        def partly_frozen(name: str, array: jax.Array) -> jax.Array:
            if self.learning is None:
                return array
            if name in self.learning and name in BY_PIECE:
                rows = constants.learning_pieces.reshape(-1, *[1] * (array.ndim - 1))
                return jnp.where(rows, array, jax.lax.stop_gradient(array))
            return array if name in self.learning else jax.lax.stop_gradient(array)

        def own_loss(weights: Weights, *arguments: Any) -> tuple[jax.Array, Metrics]:
            return loss({name: partly_frozen(name, array) for name, array in weights.items()}, *arguments)

        shared: dict[str, Any] = {
            "optimizer": self.optimizer,
            "mesh": self.mesh,
            "microbatches": self.microbatches,
        }
        return train_step(state, batch, key, loss=own_loss, **shared, **more)

    def _bind(self, weights: Weights) -> MaskedLanguageModel:
        return model_skeleton(self.model, self.compute).bind(weights)

    def _loss(self, weights: Weights, batch: Any, key: jax.Array | None) -> tuple[jax.Array, Metrics]:
        return pretraining_loss(self._bind(weights), batch, key, self.mesh)

    def _pair_loss(self, pairs: Rows, weights: Weights, key: jax.Array) -> tuple[jax.Array, Metrics]:
        assert self.signal
        return contrastive_loss(self._bind(weights), pairs, self.signal.contrastive_weight, key)

    def _step(
        self, state: TrainState, rows: Rows, constants: Constants, stop: jax.Array, pairs: Rows | None = None
    ) -> tuple[TrainState, Metrics]:
        data_key, dropout_key = jax.random.split(jax.random.key(constants.seed))
        numbers, step_key = jnp.arange(len(rows.ids)), jax.random.fold_in(data_key, state.step)
        batch = self.objective.prepare(step_key, rows, numbers, constants.word_starts, state.step)
        batch = jax.lax.with_sharding_constraint(averaged(batch), batch_sharding(self.mesh))
        pair_loss = functools.partial(self._pair_loss, pairs) if pairs else None
        state, metrics = self._update(
            state, batch, dropout_key, self._loss, constants, unsplit_loss=pair_loss
        )
        del metrics["mask_loss"]  # only the held-out scores have the count that it needs
        return state, {**metrics, "tokens": (rows.documents > 0).sum(), "stop": stop.max()}

    def _score(self, weights: Weights, rows: Rows, first: jax.Array, constants: Constants) -> Metrics:
        # One key for every step and seed: the curve then moves only because the model does.
        numbers = first + jnp.arange(len(rows.ids))
        objective = replace(self.objective, mask_rate=HELD_OUT_MASK_RATE, later_rates=())
        batch = objective.prepare(jax.random.key(0), rows, numbers, constants.word_starts)
        _, sums = self._loss(jax.lax.with_sharding_constraint(weights, replicated(self.mesh)), batch, None)
        return {**sums, "targets": batch.tokens.weights.sum(), "masks": batch.hidden.sum()}


def layout_of(model: EncoderConfig, settings: PretrainConfig, special: SpecialIds) -> RowLayout:
    return RowLayout(settings.sequence_length, special, paired=family_of(model).sentence_order)


def check_batch(
    settings: PretrainConfig, devices: int, signal: SignalConfig | None = None, table: str = "pretrain"
) -> None:
    if settings.batch_size % (parts := devices * (settings.microbatches or 1)):
        key = table.replace("vocabulary", "pretrain")  # whose batches it takes
        microbatches = f" and {settings.microbatches} microbatches" if settings.microbatches else ""
        raise XlmindicError(
            f"{key}.batch_size = {settings.batch_size} cannot be split evenly over {devices} devices"
            f"{microbatches}. Make it a multiple of {parts}."
        )
    if signal and signal.contrastive_weight and signal.pairs and signal.pairs % devices:
        raise XlmindicError(
            f"signal.pairs = {signal.pairs} cannot be split evenly over {devices} devices. "
            f"Make it a multiple of {devices}."
        )
