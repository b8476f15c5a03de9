"""geometry.csv, and the paired differences between models."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xlmindic.core.files import AnyPath, as_path, atomic_write, csv_text, write_csv
from xlmindic.core.progress import track
from xlmindic.geometry.equality import arm_means, find_baseline
from xlmindic.geometry.result import Geometry, Measure
from xlmindic.models.sentence import SENTENCE

_METRICS = ("anisotropy", "cosine", "gamma", "phi", "cka", "cka_debiased", "retrieval", "cosine_centred")
_KEYS = "model layer metric language_a language_b"
COLUMNS = f"{_KEYS} value pretrain_seed pooling level low high chance sentences flag".split()
DIFFERENCE_COLUMNS = f"{_KEYS} baseline baseline_layer delta low high pooling level flag".split()
_ROWS_IN_A_PART = 20_000

Row = dict[str, Any]


def write_geometry(path: AnyPath, geometries: Sequence[Geometry]) -> None:
    _write(path, COLUMNS, records(geometries))


def write_differences(path: AnyPath, geometries: Sequence[Geometry], baseline: str | None = None) -> None:
    _write(path, DIFFERENCE_COLUMNS, difference_records(geometries, baseline))


def _write(path: AnyPath, columns: Sequence[str], rows: Iterator[Row]) -> None:
    """In parts, as 200 languages have 160,000 rows a layer."""
    header, part = csv_text(columns, []), list(itertools.islice(rows, _ROWS_IN_A_PART))
    if len(part) < _ROWS_IN_A_PART:
        write_csv(path, columns, part)
        return
    with atomic_write(path) as file, track(f"Writing {as_path(path).name}", None, "rows") as advance:
        file.write(header.encode())
        while part:
            file.write(csv_text(columns, part).removeprefix(header).encode())
            advance(len(part))
            part = list(itertools.islice(rows, _ROWS_IN_A_PART))


def records(geometries: Sequence[Geometry]) -> Iterator[Row]:
    """A symmetric metric has one row for a pair of languages, and retrieval one for each direction."""
    for geometry in geometries:
        unstable = geometry.gamma_is_unstable()
        shared = {"pretrain_seed": geometry.pretrain_seed, "sentences": geometry.sentences}
        for at, metric in itertools.product(range(len(geometry.layers)), _METRICS):
            for row in _rows(geometry, at, metric, geometry.measures[metric].at(at), unstable[at]):
                yield row | shared


def difference_records(geometries: Sequence[Geometry], baseline: str | None = None) -> Iterator[Row]:
    """Each model less the baseline, with paired intervals. An arm is the mean of its pretraining seeds."""
    models = arm_means(geometries)
    base = find_baseline(models, baseline)
    for model in (each for each in models if each is not base):
        unstable, base_unstable = model.gamma_is_unstable(), base.gamma_is_unstable()
        places = range(len(model.layers)) if model.layers == base.layers else [-1]  # or only the last layers
        for at, metric in itertools.product(places, _METRICS):
            difference = model.measures[metric].at(at).minus(base.measures[metric].at(at))
            for row in _rows(model, at, metric, difference, unstable[at] or base_unstable[at]):
                row |= {"baseline": base.name, "baseline_layer": base.layers[at], "delta": row["value"]}
                yield {column: row[column] for column in DIFFERENCE_COLUMNS}


def _rows(geometry: Geometry, at: int, metric: str, measure: Measure, unstable: bool) -> Iterator[Row]:
    arrange = itertools.permutations if metric == "retrieval" else itertools.combinations
    if pairs := list(arrange(range(len(geometry.languages)), 2)) * (metric != "anisotropy"):
        measure = measure.at(tuple(np.transpose(pairs)))
    numbers = np.column_stack([measure.value, *measure.interval(), measure.chance]).tolist()
    shared = {
        "model": geometry.name,
        "layer": geometry.layers[at],
        "metric": metric,
        "pooling": SENTENCE if geometry.is_sentence_vector(at) else geometry.pooling,
        "level": geometry.level if metric == "phi" else "sentence",
        "flag": "low_anisotropy" if unstable and metric == "gamma" else "",
    }
    codes = [(geometry.languages[a], geometry.languages[b]) for a, b in pairs] or [("", "")]
    for (a, b), own in zip(codes, numbers, strict=True):
        value, low, high, chance = (round(number, 6) + 0.0 for number in own)
        row = shared | {
            "language_a": a,
            "language_b": b,
            "value": value,
            "low": low,
            "high": high,
            "chance": chance,
        }
        yield row | {"flag": "undefined"} if math.isnan(value) else row
