"""Geometry in words and tables, for a report and the terminal alike."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from xlmindic.core.files import AnyPath, as_path
from xlmindic.core.languages import find_language
from xlmindic.core.words import some_of
from xlmindic.geometry import equality
from xlmindic.geometry.equality import ALIGNMENT
from xlmindic.geometry.records import write_differences, write_geometry
from xlmindic.geometry.result import LOW_ANISOTROPY, Geometry, Measure
from xlmindic.report import geometry_figures as figures
from xlmindic.report.figures import MOST_NAMED, MOST_SERIES, only_first
from xlmindic.report.geometry_figures import METRIC_NAMES
from xlmindic.report.page import Block, Figure, Paragraph, Section, Table, write_page
from xlmindic.report.terminal import shortened
from xlmindic.stats.contrast import AHEAD, BEHIND, HELPED, HURT, UNDETECTED

_HEADLINES = ("retrieval", "cka_debiased", "phi")
_OUTCOMES = {
    HELPED: "{model} retrieves translations better than {baseline}",
    HURT: "{model} retrieves translations worse than {baseline}",
    AHEAD: "of these pretrained models, {model} is ahead of {baseline} in retrieving translations",
    BEHIND: "of these pretrained models, {model} is behind {baseline} in retrieving translations",
    UNDETECTED: "{model} retrieves translations not detectably better or worse than {baseline}",
}
_OF_SEEDS = (
    "An arm's numbers are means over its pretraining seeds, and its intervals count how far other seeds and "
    "other sentences would move them."
)
_OF_SENTENCES = (
    "Intervals resample sentences only: they do not show how another pretraining run would differ."
)


def write_audit(out: AnyPath, geometries: Sequence[Geometry], warnings: Sequence[str] = ()) -> None:
    """geometry.csv, the differences from the first model, and a report of these models alone."""
    out = as_path(out)
    write_geometry(out / "geometry.csv", geometries)
    write_differences(out / "geometry_differences.csv", geometries)
    first, *rest = geometry_sections(geometries)
    first = Section(first.title, [*(Paragraph(text, "warning") for text in warnings), *first.blocks])
    models = [each.name for each in geometries]
    write_page(out / "report.html", "How equally are languages treated?", [first, *rest], models)


def audit_summary(geometries: Sequence[Geometry]) -> list[Block]:
    """For the terminal: the main tables, then the warnings."""
    base, *others = models = equality.arm_means(geometries)
    differences = [_differences_table(model, base) for model in others]
    languages = [shortened(_languages_table(model), "the report") for model in models]
    return [*map(_means_table, models), *languages, *differences, *_warnings(models)]


def geometry_sections(geometries: Sequence[Geometry], baseline: str | None = None) -> list[Section]:
    """Geometries of one name are seeds of one arm. The baseline is the first model unless it is named."""
    means = equality.arm_means(geometries)
    base = equality.find_baseline(means, baseline)
    return [
        Section("Alignment", list(_alignment(means, base, geometries))),
        Section("Equality", list(_equality(means))),
        Section("By layer", list(_by_layer(means))),
        Section("Language pairs", list(_pairs(means))),
        Section("Principal components", list(_components(means))),
    ]


def _warnings(models: Iterable[Geometry]) -> list[Paragraph]:
    texts = dict.fromkeys(text for model in models for text in _cautions(model))
    return [Paragraph(text, "warning") for text in texts]


def _cautions(model: Geometry) -> Iterator[str]:
    """What a reader must know before trusting this model's numbers."""
    if layers := [str(at) for at, low in zip(model.layers, model.gamma_is_unstable(), strict=True) if low]:
        yield (
            f"{model.name}: anisotropy may be under {LOW_ANISOTROPY} at these layers: {some_of(layers, 25)}. "
            "Γ divides by it and means little there; read centred cosine and retrieval instead."
        )
    if not model.readings:
        yield (
            f"{model.name} holds vectors made elsewhere, so its pooling is not known, its layers are "
            "numbered as they are stored, and its rows are taken on trust to be the same sentences."
        )
    readings = sorted(model.readings.items(), key=lambda each: -each[1].truncated)
    if cut := [f"{code} ({each.truncated:,})" for code, each in readings if each.truncated]:
        yield f"{model.name}: sentences were cut to the model's length in {some_of(cut)}."


def _figure(
    name: str, caption: str, draw: Callable[..., Any], models: Sequence[Geometry], *more: Any
) -> Figure:
    caption += only_first(MOST_SERIES, len(models), "models")
    return Figure(name, caption, functools.partial(draw, models[:MOST_SERIES], *more))


def _sample_of(shown: int, count: int, verb: str = "drawn") -> str:
    """For the end of a caption."""
    text = (
        f" Of the {count:,} languages, {shown} are {verb}, at even steps from the best aligned to the worst."
    )
    return text * (shown < count)


def _alignment(models: Sequence[Geometry], base: Geometry, seeds: Sequence[Geometry]) -> Iterator[Block]:
    others, several = [model for model in models if model is not base], len(seeds) > len(models)
    yield from (Paragraph(_finding(model)) for model in models)
    yield from _differences(others, base)
    yield Paragraph(_method(models[0], several), "note")
    yield from _warnings(seeds)
    yield from map(_means_table, models)
    yield from (_differences_table(model, base) for model in others)
    if several:
        yield _seeds_table(models, seeds)


def _role(*models: Geometry) -> str:
    """Of the layers by which they are judged."""
    return " or ".join(
        dict.fromkeys("sentence vector" if each.has_sentence_vector else "peak" for each in models)
    )


def _finding(model: Geometry) -> str:
    at = equality.lead(model)
    mean = equality.overall(model, ALIGNMENT, at)
    where = f"aligns its languages best at layer {model.layers[at]}, where it"
    if model.has_sentence_vector:
        where = f"is a sentence encoder. Its own vector, which is shown as layer {model.layers[at]},"
    found = (
        f"{model.name} {where} finds a sentence's "
        f"translation {mean.value:.1%} of the time (chance: {mean.chance:.1%})."
    )
    if len(model.languages) == 2:
        return found
    best, *_, worst = (
        f"{find_language(code).name} ({equality.by_layer(model, ALIGNMENT, code)[at]:.1%})"
        for code in equality.ranking(model)
    )
    return f"{found} The languages range from {best} to {worst}."


def _differences(models: Sequence[Geometry], base: Geometry) -> Iterator[Paragraph]:
    for model, (gap, outcome) in zip(models, equality.alignment_gaps(models, base), strict=True):
        found = _OUTCOMES[outcome].format(model=model.name, baseline=base.name)
        yield Paragraph(
            f"With each at its {_role(model, base)}, {found}: {_with_interval(gap, signed=True)}."
        )


def _method(first: Geometry, several: bool) -> str:
    pooling = "the mean of its tokens" if first.pooling == "mean" else "its first token"
    return (
        f"Measured on {first.sentences:,} sentences in each of {len(first.languages)} languages"
        + (f"; rows dropped for an empty cell: {first.dropped:,}" if first.dropped else "")
        + f". A sentence's vector is {pooling}, and Φ and the principal components are of {first.level}s. "
        "Layer 0 is the embedding output. Chance is the mean over all shuffles of the pairs, or for Φ of the "
        f"language labels. {_OF_SEEDS if several else _OF_SENTENCES}"
    )


def _equality(models: Sequence[Geometry]) -> Iterator[Block]:
    caption = (
        f"How well each language aligns with the rest, at each model's {_role(*models)}, with 95% intervals. "
    )
    caption += f"The order is that of {models[0].name}.{_sample_of(MOST_NAMED, len(models[0].languages))}"
    yield _figure("geometry-ranking", caption, figures.ranking, models)
    yield from map(_languages_table, models)
    yield Paragraph(
        "Fertility is pieces for each word between spaces, so it is high where words are written without "
        "them. Training sizes are in each model's own unit, and only their ranks are used.",
        "note",
    )
    yield from (table for table in (_contrasts_table(models), _sizes_table(models)) if table.rows)


def _by_layer(models: Sequence[Geometry]) -> Iterator[Block]:
    caption = "Means over all pairs of languages, with 95% intervals. Dotted lines are chance levels."
    yield _figure("geometry-layers", caption, figures.overview, models)
    counts = len(figures.sampled(models[0])), len(models[0].languages)
    caption = (
        "Each language's mean CKA with the others. The plain estimator, on the left, scores even unrelated "
        "vectors highly when sentences are few; the debiased one, on the right, gives them 0."
    )
    yield _figure("cka-by-language", caption + _sample_of(*counts, "named"), figures.cka_by_language, models)
    caption = f"CKA by layer for each pair of languages.{_sample_of(*counts)} geometry.csv has every pair."
    yield _figure("cka-by-pair", caption, figures.cka_by_pair, models)


def _pairs(models: Sequence[Geometry]) -> Iterator[Block]:
    captions = {
        "gamma": "Γ is the mean cosine of translations over the anisotropy: at 1, they are no closer than "
        "any two sentences.",
        "phi": "Φ is the share of points whose nearest neighbour is in their own language: 1 is fully "
        "separate, 0.5 is mixed, and less means that translations are nearest.",
        "retrieval": "The share of the row's sentences whose nearest sentence in the column's language is "
        "their translation.",
    }
    for metric, caption in captions.items():
        places = [equality.lead(model) if metric == ALIGNMENT else -1 for model in models[:MOST_SERIES]]
        text = f"{caption} Languages are in order of family, and white lines part the families."
        yield _figure(f"{metric}-heat-map", text, figures.heat_map, models, metric, places)


def _components(models: Sequence[Geometry]) -> Iterator[Block]:
    for group, projection in enumerate(models[0].projections):
        codes = figures.sampled(models[0], projection.points)
        caption = (
            f"Up to 300 {models[0].level}s each of {', '.join(codes)}, on the first three principal "
            f"components of all {len(projection.points)} languages. Each model has its own axes; an arm "
            "shows its first seed."
        )
        caption += _sample_of(len(codes), len(projection.points))
        yield _figure(f"pca-{group + 1}", caption, figures.pca_figure, models, group)
        caption = "The same points, on each pair of those components."
        yield _figure(f"pca-{group + 1}-flat", caption, figures.flat_pca_figure, models, group)
        yield figures.pca_widget(models[:MOST_SERIES], group)


def _means_table(model: Geometry) -> Table:
    places = {equality.lead(model): _role(model)}
    places.setdefault(len(model.layers) - 1, "last")
    columns, rows = ["Metric"], [[name] for name in METRIC_NAMES.values()]
    for at, role in places.items():
        columns += [f"Layer {model.layers[at]} ({role})", "Chance"]
        for row, metric in zip(rows, METRIC_NAMES, strict=True):
            mean = equality.overall(model, metric, at)
            row += [_with_interval(mean), "" if metric == "anisotropy" else _number(float(mean.chance))]
    return Table(f"{model.name}: means over all pairs of languages, with 95% intervals", columns, rows)


def _languages_table(model: Geometry) -> Table:
    at, rows = equality.lead(model), []
    others = ("cka_debiased", "cosine_centred", "gamma", "phi")
    codes = equality.ranking(model)
    for code, alignment in zip(codes, equality.with_the_rest(model, ALIGNMENT, at, codes), strict=True):
        reading, size = model.readings.get(code), model.training_sizes.get(code)
        row = [f"{find_language(code).name} ({code})", _with_interval(alignment)]
        row += [_number(equality.by_layer(model, metric, code)[at]) for metric in others]
        row.append(str(model.layers[equality.peak(model, code)]))
        row += (
            [f"{reading.fertility:.2f}", f"{reading.unknown:.1%}", str(reading.truncated)]
            if reading
            else [""] * 3
        )
        rows.append([*row, "" if size is None else f"{size:,.12g}"])
    columns = ["Language", *(METRIC_NAMES[metric] for metric in (ALIGNMENT, *others))]
    columns += ["Peak layer", "Fertility", "Unknown", "Truncated", "Training size"]
    return Table(f"{model.name}: each language with the rest at layer {model.layers[at]}", columns, rows)


def _contrasts_table(models: Sequence[Geometry]) -> Table:
    rows = []
    for model, trait, metric in itertools.product(models, ("family", "script"), _HEADLINES):
        if means := equality.contrast(model, metric, equality.lead(model), trait):
            values = [_number(float(mean.value)) for mean in means]
            gap = _with_interval(means[0].minus(means[1], same_models=True), signed=True)
            rows.append([model.name, trait, METRIC_NAMES[metric], *values, gap])
    caption = "Pairs that share a family, or a script as written, against those that do not"
    columns = ["Model", "By", "Metric", "Same", "Different", "Gap"]
    return Table(f"{caption}, at each model's {_role(*models)}", columns, rows)


def _sizes_table(models: Sequence[Geometry]) -> Table:
    rows = []
    for model, metric in itertools.product(models, (*_HEADLINES, "gamma")):
        if found := equality.size_correlation(model, metric, equality.lead(model)):
            rho, p, count = found
            rows.append([model.name, METRIC_NAMES[metric], f"{rho:+z.2f}", f"{p:.4f}", str(count)])
    caption = "Rank correlation of a language's training data with its mean with the rest"
    columns = ["Model", "Metric", "Spearman's ρ", "p, uncorrected", "Languages"]
    return Table(f"{caption}, at each model's {_role(*models)}", columns, rows)


def _differences_table(model: Geometry, base: Geometry) -> Table:
    places = {(equality.lead(model), equality.lead(base)): _role(model, base)}
    places.setdefault((len(model.layers) - 1, len(base.layers) - 1), "last")
    columns, rows = ["Metric"], [[name] for name in METRIC_NAMES.values()]
    for (at, base_at), role in places.items():
        columns.append(f"Layer {model.layers[at]} less layer {base.layers[base_at]} ({role})")
        for row, metric in zip(rows, METRIC_NAMES, strict=True):
            gap = equality.overall(model, metric, at).minus(equality.overall(base, metric, base_at))
            row.append(_with_interval(gap, signed=True))
    caption = f"{model.name} less {base.name}: means over all pairs, with paired 95% intervals"
    return Table(caption, columns, rows)


def _seeds_table(models: Sequence[Geometry], seeds: Sequence[Geometry]) -> Table:
    rows = []
    for model in models:
        at = equality.lead(model)
        for seed in (each for each in seeds if each.name == model.name):
            values = [_number(equality.by_layer(seed, metric)[at]) for metric in _HEADLINES]
            rows.append([model.name, str(seed.pretrain_seed), str(seed.layers[at]), *values])
    columns = ["Model", "Pretraining seed", "Layer", *(METRIC_NAMES[metric] for metric in _HEADLINES)]
    return Table("Each pretraining seed at its arm's peak", columns, rows)


def _number(value: float, signed: bool = False) -> str:
    return f"{value:{'+' * signed}z.3f}" if math.isfinite(value) else "undefined"


def _with_interval(measure: Measure, signed: bool = False) -> str:
    value, low, high = map(float, (measure.value, *measure.interval()))
    if not math.isfinite(low + high):
        return _number(value, signed)
    return f"{_number(value, signed)} [{_number(low, signed)}, {_number(high, signed)}]"
