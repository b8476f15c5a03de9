"""Fine-tune seeds side by side, keep each one's weights from its best score on dev, and predict with them."""

import functools
import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import optax

from xlmindic.core.errors import XlmindicError
from xlmindic.core.progress import Advance, warn
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.dropout import dropout, split_key
from xlmindic.models.families import family_of, model_skeleton
from xlmindic.models.layers import INIT_STD, dense_layer
from xlmindic.models.optimizers import linear_schedule, make_optimizer
from xlmindic.models.packing import Packed, PackedBatch, pack
from xlmindic.models.pretrained import Pretrained, Weights
from xlmindic.models.sentence import SENTENCE, SentenceConfig
from xlmindic.models.step import Metrics, TrainState, start_state, train_step
from xlmindic.tasks.batches import DeviceGrid, TrainingBatches, Vocabulary, scoring_shape, stacked, threads
from xlmindic.tasks.kinds import TaskKind, TrainedKind
from xlmindic.tasks.presets import Recipe
from xlmindic.tasks.task import Example, Fit, Labels, Task
from xlmindic.tokenizer.base import Tokenizer

_MOST_CHECKS = 10


class Diverged(XlmindicError):
    """A search goes on without these settings."""

    def __init__(self, message: str, seed: int):
        super().__init__(message)
        self.seed = seed


@dataclass(frozen=True)
class Network:
    """An encoder with a kind's head."""

    config: EncoderConfig
    compute: Compute
    kind: type[TrainedKind]
    labels: int
    head_dropout: float = 0.0
    pooling: str = "first"

    def shapes(self) -> dict[str, tuple[int, ...]]:
        pretrained = model_skeleton(self.config, self.compute).shapes
        outputs = self.kind.output_count(self.labels)
        shapes = {name: shape for name, shape in pretrained.items() if name.startswith("encoder.")}
        width = self.config.hidden_size
        if sentence := self.sentence:
            shapes, width = shapes | sentence.shapes(width), sentence.size(width)
        else:
            shapes |= family_of(self.config).head_shapes(self.config, self.kind.pools)
        return shapes | {"classifier.kernel": (width, outputs), "classifier.bias": (outputs,)}

    @property
    def sentence(self) -> SentenceConfig | None:
        return self.config.sentence if self.pooling == SENTENCE else None

    def coder(self, tokenizer: Tokenizer, max_length: int, labels: Sequence[str]) -> TrainedKind:
        coder = self.kind(tokenizer, max_length, labels)
        coder.prompt = self.sentence.prompt if self.sentence else ""
        return coder

    def logits(self, weights: Weights, batch: PackedBatch, key: jax.Array | None = None) -> jax.Array:
        """[output positions, classes] in float32. A key turns dropout on."""
        model = model_skeleton(self.config, self.compute).bind(weights)
        if sentence := self.sentence:
            encoder_key, head_key = split_key(key, 2)
            vectors = sentence.vectors(weights, model.encoder.read(batch, sentence.pooling, encoder_key))
            inputs = dropout(sentence.classifier_scale * vectors, self.head_dropout, head_key)
        else:
            pooling: Any = self.pooling if self.kind.pools else None
            inputs = model.classifier_inputs(weights, batch, pooling, self.head_dropout, key)
        return dense_layer(weights, "classifier", inputs)

    def on(self, grid: DeviceGrid, length: int, training: bool) -> "Network":
        """With the attention kernel of these devices."""
        return replace(self, compute=grid.compute(self.config, self.compute.dtype, length, training))

    def outputs(
        self, grid: DeviceGrid, weights: Weights, packed: Packed, label_sets: np.ndarray
    ) -> list[list[np.ndarray]]:
        """By seed and then example. `label_sets` marks the labels that each `Text.label_set` allows."""
        allowed, network = grid.put(label_sets), self.on(grid, packed.length, training=False)
        batches = map(grid.put_batch, packed.batches)
        parts = [np.asarray(_outputs(network, weights, batch, allowed)) for batch in batches]
        return [packed.by_example([part[seed] for part in parts]) for seed in range(grid.seeds)]


@dataclass(frozen=True)
class Training:
    """All that a compiled step depends on but its shapes. Equal ones share it, across seeds and models."""

    network: Network
    recipe: Recipe
    steps: int
    unit_size: int

    @property
    def warmup_steps(self) -> int:
        return round(self.recipe.warmup_ratio * self.steps)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return make_optimizer(
            learning_rate=self.recipe.learning_rate,
            embedding_learning_rate=self.recipe.embedding_learning_rate,
            warmup_steps=self.warmup_steps,
            steps=self.steps,
            weight_decay=self.recipe.weight_decay,
        )

    def loss(self, weights: Weights, microbatch: PackedBatch, key: jax.Array) -> tuple[jax.Array, Metrics]:
        batch = jax.tree.map(lambda array: array[0], microbatch)
        logits = self.network.logits(weights, batch, key)
        return self.network.kind.loss(logits, batch, self.unit_size, self.recipe.label_smoothing), {}

    def update(self, state: TrainState, batch: PackedBatch, key: jax.Array) -> tuple[TrainState, Metrics]:
        # One mean over the whole batch's targets, however they fall into microbatches.
        batch = batch._replace(weights=batch.weights / batch.weights[:, :: self.unit_size].sum())
        parts = len(batch.weights)
        return train_step(state, batch, key, loss=self.loss, optimizer=self.optimizer, microbatches=parts)


def _for_each_seed(function: Callable, *arguments: Any) -> Any:
    """The first axis of the arguments and the result counts seeds."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function, spmd_axis_name="seeds")(*arguments)
    # Without vmap's extra axis, a CPU's compiler keeps to its fast matrix products.
    result = function(*jax.tree.map(lambda array: array[0], arguments))
    return jax.tree.map(lambda array: array[None], result)


@functools.partial(jax.jit, static_argnums=0)
def _start(training: Training, weights: Weights) -> TrainState:
    return _for_each_seed(lambda weights: start_state(weights, training.optimizer), weights)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _step(training: Training, state: TrainState, batch: PackedBatch, keys: jax.Array) -> Any:
    return _for_each_seed(training.update, state, batch, keys)


@functools.partial(jax.jit, static_argnums=0)
def _outputs(network: Network, weights: Weights, batch: PackedBatch, label_sets: jax.Array) -> jax.Array:
    allowed = label_sets[batch.label_sets]
    if weights["classifier.bias"].ndim == 1:  # one model's, which would be copied to add the axis outside
        weights = {name: array[None] for name, array in weights.items()}
    return _for_each_seed(lambda own: network.kind.outputs(network.logits(own, batch), allowed), weights)


@dataclass
class TunedSeed:
    seed: int
    weights: Weights  # with only the task's vocabulary
    step: int = 0
    dev: float = -1.0
    history: list[dict[str, float]] = field(default_factory=list)
    predictions: dict[str, Labels] = field(default_factory=dict)


class FineTuning:
    """One fit's data as the model takes it, made once, and the training of any seeds on it."""

    def __init__(self, model: Pretrained, task: Task, fit: Fit, recipe: Recipe, precision: str):
        assert issubclass(task.kind, TrainedKind)
        self.model, self.task = model, task
        labels = task.kind.head_labels(task, fit)
        head = (len(labels), recipe.classifier_dropout, recipe.pooling)
        network = Network(model.config, Compute(precision), task.kind, *head)
        self.kind = kind = network.coder(model.tokenizer, task.longest or recipe.max_length, labels)
        self.languages = {"train": fit.train, "dev": fit.train, "test": fit.test}
        encoded = {
            (split, code): [example.compact() for example in kind.encode(task.splits[code][split])]
            for split, codes in self.languages.items()
            for code in codes
        }
        self.truncated = {
            split: {
                code: task.truncated(split, code, [e.truncated for e in encoded[split, code]])
                for code in codes
            }
            for split, codes in self.languages.items()
        }
        self.vocabulary = Vocabulary([example for each in encoded.values() for example in each], model.config)
        self.pretrained = self.vocabulary.shrink(model.weights)
        allowed = kind.label_sets(task, fit)
        self.label_sets = np.array([np.isin(labels, each) for each in allowed.values()])
        place = {code: number for number, code in enumerate(allowed)}
        train, dev, test = (
            [self.vocabulary.renumber(e, place[code]) for code in codes for e in encoded[split, code]]
            for split, codes in self.languages.items()
        )
        self.batches = TrainingBatches(kind.units(train), recipe.batch_size, model.config)
        shape = scoring_shape(dev + test, self.batches.devices)
        self.packed = {"dev": pack(dev, shape), **({"test": pack(test, shape)} if test else {})}

        network = replace(network, config=self.vocabulary.config)
        steps = recipe.steps or (recipe.epochs or 1) * self.batches.steps_per_epoch
        self.training = Training(network, recipe, steps, len(self.batches.units[0]))
        # Dev is scored at even spaces: once an epoch, up to a limit, and always at the last step.
        count = min(-(-steps // self.batches.steps_per_epoch), _MOST_CHECKS)
        self.checks = {steps * number // count for number in range(1, count + 1)}

    def run(self, seeds: Sequence[int], advance: Advance) -> Generator[TunedSeed, None, None]:
        """Each seed as it finishes. What a seed draws depends on nothing but its number and the model's.

        Closing the generator stops the seeds that are still training.
        """
        rounds = -(-len(seeds) // (jax.local_device_count() // self.batches.devices))
        width = -(-len(seeds) // rounds)  # even groups: nine seeds on eight devices are five and four
        grid, lock, stopped = DeviceGrid(width, self.batches.devices), threading.Lock(), threading.Event()

        def on_step(count: int) -> None:
            if stopped.is_set():
                raise futures.CancelledError
            with lock:
                advance(count)

        groups = [seeds[first : first + width] for first in range(0, len(seeds), width)]
        with futures.ThreadPoolExecutor(threads(self.vocabulary.config, self.batches.tokens)) as pool:
            try:
                started = [pool.submit(self._train_together, grid, group, on_step) for group in groups]
                for finished in futures.as_completed(started):
                    yield from finished.result()
            finally:
                stopped.set()
                pool.shutdown(cancel_futures=True)

    def _train_together(
        self, grid: DeviceGrid, seeds: Sequence[int], on_step: Callable[[int], None]
    ) -> list[TunedSeed]:
        # A last group that is short repeats a seed, to keep the compiled shape.
        padded = [*seeds, *[seeds[-1]] * (grid.seeds - len(seeds))]
        randoms = [np.random.default_rng([seed, self.model.pretrain_seed or 0]) for seed in padded]
        runs = [TunedSeed(seed, self.first_weights(r)) for seed, r in zip(padded, randoms, strict=True)]
        keys = grid.put(np.stack([r.integers(2**32, size=2, dtype=np.uint32) for r in randoms]), "seeds")
        streams = [self.batches.stream(random) for random in randoms]
        network = self.training.network.on(grid, self.batches.shape.length, training=True)
        training = replace(self.training, network=network)
        state = _start(training, grid.put(stacked([run.weights for run in runs]), "seeds"))
        state, losses = grid.put(state, "seeds"), []
        for step in range(1, self.training.steps + 1):
            batch = grid.put_batch(stacked([next(stream) for stream in streams]), "seeds", None)
            state, metrics = _step(training, state, batch, keys)
            losses.append(metrics["loss"])
            jax.block_until_ready(losses[-2:-1])  # one step ahead of the devices, and no more
            on_step(len(seeds))
            if step in self.checks:
                self._check(grid, runs, state.weights, step, np.mean(jax.device_get(losses), axis=0))
                losses = []
        del state
        if not self.languages["test"]:  # in a search
            return runs[: len(seeds)]
        best = grid.put(stacked([run.weights for run in runs]), "seeds")
        for run, predictions in zip(runs, self._predict(grid, best, "test"), strict=True):
            run.predictions = predictions
        return runs[: len(seeds)]

    def first_weights(self, random: np.random.Generator) -> Weights:
        """The pretrained weights, and new ones drawn as transformers draws them."""

        def new(name: str, shape: tuple[int, ...]) -> np.ndarray:
            drawn = random.standard_normal(shape, np.float32) * np.float32(INIT_STD * (len(shape) > 1))
            return np.ones_like(drawn) if name.endswith("scale") else drawn

        shapes, old = sorted(self.training.network.shapes().items()), self.pretrained
        return {name: old[name] if name in old else new(name, shape) for name, shape in shapes}

    def _check(
        self, grid: DeviceGrid, runs: list[TunedSeed], weights: Weights, step: int, losses: np.ndarray
    ) -> None:
        headline = next(iter(self.kind.metrics))
        for index, predictions in enumerate(self._predict(grid, weights, "dev")):
            run, scores = runs[index], self.score("dev", predictions)
            if not np.isfinite(losses[index]):
                raise Diverged(
                    f"task '{self.task.name}', seed {run.seed}: the loss is not finite by step {step}. "
                    "Lower the task's learning_rate.",
                    run.seed,
                )
            dev = float(np.mean([each[headline] for each in scores.values()]))
            run.history.append({"step": step, "loss": float(losses[index]), "dev": dev})
            if dev >= run.dev:
                run.step, run.dev = step, dev
                run.weights = {name: np.asarray(array)[index].copy() for name, array in weights.items()}

    def _predict(self, grid: DeviceGrid, weights: Weights, split: str) -> list[dict[str, Labels]]:
        """By seed and then language."""
        outputs = self.training.network.outputs(grid, weights, self.packed[split], self.label_sets)
        examples = {code: self.task.splits[code][split] for code in self.languages[split]}
        return [
            {code: [self.kind.decode(example, next(own)) for example in examples[code]] for code in examples}
            for own in map(iter, outputs)
        ]

    def predict_test(self, weights: Weights) -> dict[str, Labels]:
        """With one seed's `whole_weights`."""
        grid = DeviceGrid(1, self.batches.devices)
        return self._predict(grid, grid.put(stacked([self.vocabulary.shrink(weights)]), "seeds"), "test")[0]

    def score(self, split: str, predictions: dict[str, Labels]) -> dict[str, dict[str, float]]:
        splits = self.task.splits
        return {code: self.kind.score(splits[code][split], each) for code, each in predictions.items()}

    def whole_weights(self, tuned: TunedSeed) -> Weights:
        training, recipe = self.training, self.training.recipe
        peak = recipe.embedding_learning_rate or recipe.learning_rate
        schedule = linear_schedule(peak, training.warmup_steps, training.steps)
        decay = np.prod(1 - recipe.weight_decay * np.asarray(schedule(np.arange(tuned.step)), np.float64))
        return self.vocabulary.restore(tuned.weights, self.model.weights, float(decay))


def predict(
    model: Pretrained,
    kind: type[TaskKind],
    labels: Sequence[str],
    max_length: int,
    inputs: Iterable[Any],
    pooling: str = "first",
) -> list[Any]:
    """One answer for each input, in float32 and among all of `labels`. The model's weights hold the head."""
    if not issubclass(kind, TrainedKind):
        raise XlmindicError(f"{kind.name} fine-tunes no head to predict with. Use fill_mask or encode.")
    if isinstance(inputs, str | Mapping) or not isinstance(inputs, Iterable):
        raise XlmindicError("predict takes a list of inputs. Put a single one in a list.")
    examples = []
    for index, given in enumerate(inputs):
        try:
            examples.append(kind.unlabelled(given))
        except XlmindicError as error:
            raise XlmindicError(f"input {index}, {repr(given)[:60]}: {error}") from None
    predicted, are_cut = predict_examples(model, kind, labels, max_length, examples, pooling)
    if any(are_cut):
        length = min(max_length, model.config.max_length)
        warn(f"{sum(are_cut):,} of {len(are_cut):,} input(s) are cut to {length} tokens.")
    return list(map(kind.shown, predicted))


def predict_examples(
    model: Pretrained,
    kind: type[TrainedKind],
    labels: Sequence[str],
    max_length: int,
    examples: Sequence[Example],
    pooling: str,
) -> tuple[Labels, list[bool]]:
    """And whether each was cut."""
    if not examples:
        return [], []
    network = Network(model.config, Compute(), kind, len(labels) * kind.has_labels, pooling=pooling)
    coder = network.coder(model.tokenizer, min(max_length, model.config.max_length), labels)
    encoded = coder.encode(examples)
    vocabulary = Vocabulary(encoded, model.config)
    network = replace(network, config=vocabulary.config)
    weights, shapes = vocabulary.shrink(model.weights), network.shapes()
    if any(name not in weights or weights[name].shape != shape for name, shape in shapes.items()):
        raise XlmindicError(
            f"{model.name} has no {kind.name} head for these labels. Load a fine-tuned model."
        )
    grid, renumbered = DeviceGrid(1, jax.local_device_count()), list(map(vocabulary.renumber, encoded))
    one_seed = grid.put({name: weights[name] for name in shapes})
    packed = pack(renumbered, scoring_shape(renumbered, grid.devices_per_seed))
    [outputs] = network.outputs(grid, one_seed, packed, np.ones((1, len(labels)), bool))
    predicted = [coder.decode(*pair) for pair in zip(examples, outputs, strict=True)]
    return predicted, [example.truncated for example in encoded]
