"""How equally a model treats its languages: means over pairs, ranks, groups and paired differences."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.groups import group_by
from xlmindic.core.languages import find_language
from xlmindic.geometry.result import Geometry, Measure
from xlmindic.geometry.shifts import empty_shifts
from xlmindic.stats.contrast import outcome_of
from xlmindic.stats.corpus_sizes import sizes_differ
from xlmindic.stats.significance import holm, rank_correlation

# Retrieval stays in [0, 1], has a known chance level and does not saturate with anisotropy.
ALIGNMENT = "retrieval"


def arm_means(geometries: Sequence[Geometry]) -> list[Geometry]:
    """Geometries of one name are an arm's pretraining seeds, and give way to their mean."""
    if len({(each.text_digest, each.pooling, each.level) for each in geometries}) > 1:
        raise XlmindicError(
            "These models were measured on different sentences or settings. Measure them alike."
        )
    return [_mean_of(seeds) for seeds in group_by(geometries, lambda each: each.name).values()]


def _mean_of(seeds: Sequence[Geometry]) -> Geometry:
    first = seeds[0]
    if len(seeds) == 1:
        return first
    measures = {metric: _mean_measure([seed.measures[metric] for seed in seeds]) for metric in first.measures}
    return dataclasses.replace(first, measures=measures, pretrain_seed=None)


def _mean_measure(seeds: Sequence[Measure]) -> Measure:
    shifts = empty_shifts(seeds[0].shifts.shape, np.float32)
    for at in range(shifts.shape[0]):
        shifts[at] = np.asarray(np.mean([seed.shifts[at] for seed in seeds], 0, np.float32))
    values, chances = [seed.value for seed in seeds], [seed.chance for seed in seeds]
    return Measure(np.mean(values, 0), np.mean(chances, 0), shifts, (np.stack(values, -1),))


def find_baseline(models: Sequence[Geometry], name: str | None) -> Geometry:
    """The first model, unless another is named."""
    by_name = {model.name: model for model in models}
    if name is not None and name not in by_name:
        raise XlmindicError(f"The baseline '{name}' is not among the models. {suggest(name, by_name)}")
    return by_name[name] if name else models[0]


def alignment_gaps(models: Sequence[Geometry], baseline: Geometry) -> list[tuple[Measure, str]]:
    """Each model's alignment less the baseline's, at their `lead`s, and its outcome by Holm's rule."""
    theirs = overall(baseline, ALIGNMENT, lead(baseline))
    gaps = [overall(model, ALIGNMENT, lead(model)).minus(theirs) for model in models]
    corrected = zip(gaps, holm([gap.p_value() for gap in gaps]), strict=True)
    return [(gap, outcome_of(p, float(gap.value), len(gap.seeds) > 1)) for gap, p in corrected]


def overall(geometry: Geometry, metric: str, at: int) -> Measure:
    """The mean over all pairs, at a place in `layers`."""
    measure = geometry.measures[metric].at(at)
    pairs = ~np.eye(len(geometry.languages), dtype=bool)
    return measure if metric == "anisotropy" else measure.at(pairs).mean()


def with_the_rest(geometry: Geometry, metric: str, at: int, codes: Sequence[str]) -> list[Measure]:
    """For each of these languages, the mean over its pairs, in both directions."""
    measure, languages = geometry.measures[metric].at(at), np.array(geometry.languages)
    return [measure.at(own[:, None] != own).mean() for own in (languages == code for code in codes)]


def by_layer(geometry: Geometry, metric: str, code: str | None = None) -> np.ndarray:
    """The value of `overall`, or of `with_the_rest` for a language, at every layer."""
    values = geometry.measures[metric].value
    if metric == "anisotropy":
        return values
    own = np.array(geometry.languages) == code
    # A float32 sum over 40,000 pairs would be wrong in the third digit.
    return values[:, own[:, None] != own if code else ~np.eye(len(own), dtype=bool)].mean(1, np.float64)


def peak(geometry: Geometry, code: str | None = None) -> int:
    """The place in `layers` where alignment is highest, for all languages or for one. The first, in a tie."""
    return int(_alignment(geometry, code).argmax())


def lead(geometry: Geometry) -> int:
    """The place in `layers` by which a model is judged: its own sentence vector, or else its peak."""
    return len(geometry.layers) - 1 if geometry.has_sentence_vector else peak(geometry)


def ranking(geometry: Geometry) -> list[str]:
    """Languages from the best aligned with the rest to the worst, at the model's `lead`."""
    at = lead(geometry)
    return sorted(geometry.languages, key=lambda code: -_alignment(geometry, code)[at])


def _alignment(geometry: Geometry, code: str | None) -> np.ndarray:
    """Rounded, so that as many sentences found are a tie."""
    return by_layer(geometry, ALIGNMENT, code).round(7)


def contrast(geometry: Geometry, metric: str, at: int, trait: str) -> tuple[Measure, Measure] | None:
    """The means over pairs that share a `family` or `script` and that do not, if there are both kinds."""
    traits = [getattr(find_language(code), trait) for code in geometry.languages]
    known = np.array([each is not None for each in traits])
    counted = np.outer(known, known) & ~np.eye(len(traits), dtype=bool)
    same = np.array([[a == b for b in traits] for a in traits])
    if not (counted & same).any() or not (counted & ~same).any():
        return None
    measure = geometry.measures[metric].at(at)
    return measure.at(counted & same).mean(), measure.at(counted & ~same).mean()


def size_correlation(geometry: Geometry, metric: str, at: int) -> tuple[float, float, int] | None:
    """Spearman's ρ between a language's training data and its mean with the rest, its p, and the count."""
    codes = [code for code in geometry.languages if code in geometry.training_sizes]
    sizes = [geometry.training_sizes[code] for code in codes]
    values = [round(float(by_layer(geometry, metric, code)[at]), 7) for code in codes]
    found = rank_correlation(values, sizes) if sizes_differ(sizes) else None
    return found and (*found, len(codes))


def family_order(codes: Sequence[str]) -> list[str]:
    """By family, then script, with languages of no known family last."""

    def place(code: str) -> tuple:
        language = find_language(code)
        return language.family is None, language.family, language.script, code

    return sorted(codes, key=place)
