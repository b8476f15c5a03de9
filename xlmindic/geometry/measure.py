"""Measure one model's geometry on parallel sentences."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from upath import UPath

from xlmindic import metrics
from xlmindic.config.evaluation import GeometryConfig
from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import cache_folder
from xlmindic.core.machine import memory_bytes
from xlmindic.core.progress import track, warn
from xlmindic.data.parallel import Parallel
from xlmindic.geometry.activations import PointFiles, Tokens, sentence_vectors, tokenize
from xlmindic.geometry.result import Geometry, Measure, Projection, Reading, is_saved
from xlmindic.geometry.shifts import empty_shifts
from xlmindic.geometry.vectors import Vectors
from xlmindic.metrics import FEWEST_SENTENCES, each_metric
from xlmindic.models.config import EncoderConfig
from xlmindic.models.foreign import ForeignModel, Sizes
from xlmindic.models.pretrained import Pretrained
from xlmindic.models.sentence import SentenceConfig
from xlmindic.tokenizer import fertility

MAX_POINTS = 2_000_000  # the neighbour search takes time as their square
_POINTS_DRAWN = 300  # of each language
Measurable = Pretrained | ForeignModel | Vectors


def check_model(model: Measurable, parallel: Parallel, config: GeometryConfig) -> None:
    if isinstance(model, Vectors):
        rows = len(next(iter(parallel.sentences.values())))
        if (set(model.arrays), model.rows) != (set(parallel.sentences), rows):
            raise XlmindicError(
                f"It has {model.rows:,} rows in {', '.join(model.arrays)}, beside {rows:,} in "
                f"{', '.join(parallel.sentences)}. Give vectors of the same sentences, or use --languages."
            )
        if config.level != "sentence":
            raise XlmindicError(f"It holds sentences' vectors, not {config.level}s'. Leave out --level.")
    if isinstance(model, ForeignModel) and model.is_causal and config.pooling == "first":
        raise XlmindicError("A decoder's first token has seen nothing of the sentence. Pool by the mean.")
    check_geometry(model.config, parallel, config, None if isinstance(model, Vectors) else model.sentence)


def check_geometry(
    encoder: EncoderConfig | Sizes,
    parallel: Parallel,
    config: GeometryConfig,
    sentence: SentenceConfig | None,
) -> None:
    """Raise, before any work, if a model of this shape cannot be measured on these sentences."""
    languages, rows = sorted(parallel.sentences), min(map(len, parallel.sentences.values()), default=0)
    if len(languages) < 2 or rows < FEWEST_SENTENCES:
        raise XlmindicError(
            f"Geometry needs at least 2 languages and {FEWEST_SENTENCES} rows, and has "
            f"{len(languages)} and {rows}. Give more."
        )
    if missing := sorted({code for group in config.groups for code in group} - set(languages)):
        raise XlmindicError(
            f"A PCA group names {', '.join(missing)}, which is not measured. "
            f"Choose from: {', '.join(languages)}."
        )
    layers, last = _layers(encoder, config, sentence), _last_layer(encoder, config, sentence)
    if layers[-1] > last:
        raise XlmindicError(f"There is no layer {layers[-1]}. Choose layers from 0 to {last}.")
    _check_size(len(languages), rows, len(layers), encoder.hidden_size, config.resamples)


def _check_size(languages: int, rows: int, layers: int, width: int, resamples: int) -> None:
    _check_points(languages * rows, "sentences")
    vectors = 4 * languages * rows * width * (layers + 6)
    by_pair = languages**2 * (12 * resamples + 24 * rows)  # of one layer: the others' shifts wait on disk
    needed = vectors + by_pair + 4 * rows * resamples
    if needed > (memory := memory_bytes()):
        raise XlmindicError(
            f"{languages} languages × {rows:,} rows × {layers} layers need {needed / 2**30:,.0f} GiB, "
            f"and this machine has {memory / 2**30:,.0f}. Measure fewer languages, rows or layers."
        )


def _check_points(count: int, kind: str) -> None:
    if count > MAX_POINTS:
        raise XlmindicError(f"{count:,} {kind} are over the limit of {MAX_POINTS:,}. Measure fewer rows.")


def _last_layer(
    encoder: EncoderConfig | Sizes, config: GeometryConfig, sentence: SentenceConfig | None
) -> int:
    """A sentence encoder's own vector counts as one more. It has no words or tokens."""
    return encoder.layers + bool(sentence and config.level == "sentence")


def _layers(
    encoder: EncoderConfig | Sizes, config: GeometryConfig, sentence: SentenceConfig | None
) -> list[int]:
    return sorted(set(config.layers or range(_last_layer(encoder, config, sentence) + 1)))


def geometry_folder(home: UPath, identity: str, parallel: Parallel, config: GeometryConfig) -> UPath:
    """Where the model of this identity has its measurement of these sentences and settings."""
    return home / fingerprint([identity, parallel, config.result_settings])


def measure_once(model: Measurable, parallel: Parallel, config: GeometryConfig, home: UPath) -> UPath:
    """Measure and save the model, unless that is done. Returns its `geometry_folder`."""
    folder = geometry_folder(home, model.identity, parallel, config)
    if not is_saved(folder):
        measure_geometry(model, parallel, config).save(folder)
    return folder


def load_geometry(
    folder: UPath, config: GeometryConfig, name: str, pretrain_seed: int | None, sizes: Mapping[str, float]
) -> Geometry:
    """With the model's name, seed and training sizes as they are now, since they change no measure."""
    saved, sizes = Geometry.load(folder), _training_sizes(name, sizes, config)
    return dataclasses.replace(saved, name=name, pretrain_seed=pretrain_seed, training_sizes=sizes)


def measure_geometry(model: Measurable, parallel: Parallel, config: GeometryConfig) -> Geometry:
    """Every metric for every layer and pair of languages, from one forward pass on the local devices."""
    check_model(model, parallel, config)
    # One order, whatever the caller's, so that not even rounding depends on it.
    sentences, own = dict(sorted(parallel.sentences.items())), getattr(model, "sentence", None)
    layers = _layers(model.config, config, own)
    own = own if layers[-1] > model.config.layers else None
    if isinstance(model, Vectors):
        pooled = {at: jnp.concatenate([own[at] for own in model.arrays.values()]) for at in layers}
        readings, (measures, projections) = {}, _measure(model.name, list(sentences), pooled, config)
    else:
        prompt, longest = (own.prompt, own.max_length) if own else ("", 0)
        tokens = tokenize(
            model, [prompt + text for each in sentences.values() for text in each], config.level, longest
        )
        readings = _readings(model, sentences, tokens)
        with _point_files(model.config.hidden_size, tokens, config) as files:
            pooled = sentence_vectors(model, tokens, layers, config, files)
            points = (files, tokens.point_text) if files else None
            measures, projections = _measure(model.name, list(sentences), pooled, config, points)
    return Geometry(
        name=model.name,
        pretrain_seed=model.pretrain_seed,
        languages=list(sentences),
        layers=layers,
        pooling=config.pooling,
        level=config.level,
        sentences=len(next(iter(sentences.values()))),
        dropped=parallel.dropped,
        text_digest=fingerprint(sentences),
        readings=readings,
        training_sizes=_training_sizes(model.name, model.training_sizes, config),
        projections=projections,
        measures=measures,
        has_sentence_vector=bool(own),
    )


@contextlib.contextmanager
def _point_files(width: int, tokens: Tokens, config: GeometryConfig) -> Iterator[PointFiles | None]:
    if config.level == "sentence":
        yield None
        return
    _check_points(len(tokens.point_text), f"{config.level}s")
    # Not the system's temporary folder, which is often held in memory.
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="points-", dir=cache_folder()) as folder:
        yield PointFiles(Path(folder), width)


def _readings(
    model: Pretrained | ForeignModel, sentences: Mapping[str, list[str]], tokens: Tokens
) -> dict[str, Reading]:
    # One at a time, as the pieces that each pair of languages shares are not needed.
    quality = {
        code: fertility.measure(model.tokenizer, {code: own}).languages[code]
        for code, own in sentences.items()
    }
    cut = tokens.truncated.reshape(len(sentences), -1).sum(1).tolist()
    if sum(cut):
        warn(f"{model.name}: sentences cut to {tokens.lengths.max()} tokens: {sum(cut):,}.")
    return {
        code: Reading(quality[code].fertility, quality[code].unknown, quality[code].length, count)
        for code, count in zip(sentences, cut, strict=True)
    }


def _measure(
    name: str,
    languages: list[str],
    pooled: dict[int, jax.Array],
    config: GeometryConfig,
    finer: tuple[PointFiles, np.ndarray] | None = None,
) -> tuple[dict[str, Measure], list[Projection]]:
    """`finer` has the vectors of words or tokens, and the number of each one's text."""
    layers, (files, point_text) = sorted(pooled), finer or (None, np.zeros(0, int))
    rows = len(pooled[layers[0]]) // len(languages)
    bounds = np.searchsorted(point_text, rows * np.arange(1, len(languages)))
    measures: dict[str, Measure] = {}
    with track(f"Measuring {name}", len(layers), "layers") as advance:
        for index, layer in enumerate(layers):
            vectors = pooled.pop(layer).reshape(len(languages), rows, -1)
            points = np.split(files.read(layer), bounds) if files else None
            for metric, estimate in each_metric(vectors):
                if points and metric == "phi":
                    estimate = metrics.phi(points, np.split(point_text % rows, bounds))
                if metric not in measures:
                    measures[metric] = _empty_measure((len(layers), *estimate.value.shape), config.resamples)
                value, chance, shifts, _ = measures[metric]
                with np.errstate(over="ignore", invalid="ignore"):  # a Γ out of range is flagged later
                    value[index], chance[index] = estimate.value, estimate.chance
                    shifts[index] = metrics.bootstrap(estimate, config.resamples)
                del estimate  # before the next is computed
            advance()
    by_language = dict(zip(languages, points or np.asarray(vectors), strict=True))
    return measures, [_project(by_language, group) for group in config.groups or [languages] if group]


def _empty_measure(shape: tuple[int, ...], resamples: int) -> Measure:
    # Shifts are small, so three digits of them are more than an interval shows.
    value, chance = np.empty((2, *shape), np.float32)
    return Measure(value, chance, empty_shifts((*shape, resamples), np.float16))


def _project(points: Mapping[str, np.ndarray], group: Sequence[str]) -> Projection:
    members = {code: points[code] for code in sorted(set(group))}
    coordinates, shares = metrics.pca(np.concatenate(list(members.values())))
    parts = np.split(coordinates, np.cumsum([len(each) for each in members.values()])[:-1])
    drawn = [part[np.linspace(0, len(part) - 1, min(len(part), _POINTS_DRAWN), dtype=int)] for part in parts]
    return Projection(dict(zip(members, (part.tolist() for part in drawn), strict=True)), shares.tolist())


# GiB of CC-100 (Conneau et al., 2020).
_XLM_R = """
ar 28.0 as 0.1 az 6.5 be 4.3 bg 57.5 bn 8.4 bs 0.1 cs 16.3 de 66.6 el 46.9 en 300.8 es 53.3 fr 56.8 gu 1.9
he 31.6 hi 20.2 hr 20.5 it 30.2 kk 6.4 kn 3.3 ky 1.2 mk 4.8 ml 7.6 mr 2.8 ne 3.8 nl 29.3 or 0.6 pa 0.8
pl 44.6 pt 49.1 ro 61.4 ru 278.0 sa 0.3 si 3.6 sk 23.2 sl 10.3 sr 9.1 sv 12.1 sw 1.6 ta 12.2 te 4.7 th 71.7
tr 20.9 ug 0.4 uk 84.6 ur 5.7 uz 0.7 vi 137.3 zh 46.9
"""
# Wikipedia's size in classes that each double the one before (Wu and Dredze, 2020).
_MBERT = """
ar 10 az 7 ba 6 be 8 bg 8 bn 7 bs 7 cs 10 de 12 el 8 en 14 es 12 fr 12 gu 5 he 9 hi 7 hr 8 it 11 kk 7 kn 6
ky 5 mk 7 ml 7 mr 6 ne 5 nl 10 pa 5 pl 11 pt 11 ro 9 ru 12 sk 8 sl 8 sr 9 sv 10 sw 5 ta 7 te 7 th 8 tr 9
tt 6 uk 10 ur 7 uz 6 vi 9 zh 11
"""
_PUBLISHED = {"xlm-roberta-base": _XLM_R, "xlm-roberta-large": _XLM_R, "bert-base-multilingual-cased": _MBERT}


def _training_sizes(name: str, own: Mapping[str, float], config: GeometryConfig) -> dict[str, float]:
    """From the settings, or else the model's own run, or else what its makers published."""
    words = _PUBLISHED.get(name.rpartition("/")[2], "").split()
    published = dict(zip(words[::2], map(float, words[1::2]), strict=True))
    return dict(config.training_sizes.get(name) or own or published)
