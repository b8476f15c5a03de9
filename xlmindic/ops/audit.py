"""Audit models that are already trained, outside any study."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

from xlmindic.config.evaluation import GeometryConfig
from xlmindic.core import progress
from xlmindic.core.accelerators import refuse_idle_gpus
from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.files import as_path, make_folder
from xlmindic.core.machine import use_compilation_cache
from xlmindic.data.parallel import Parallel, read_parallel
from xlmindic.geometry.measure import Measurable, check_model, load_geometry, measure_once
from xlmindic.geometry.vectors import SUFFIX, Vectors, read_vectors
from xlmindic.report.geometry import audit_summary, write_audit
from xlmindic.report.page import Block, Paragraph
from xlmindic.report.terminal import without_warnings
from xlmindic.store.folder import RunFolder
from xlmindic.tokenizer.losses import reading_warnings


def audit_models(
    config: GeometryConfig, out: str, resolve: Callable[[str], Measurable], has_text: bool = True
) -> list[Block]:
    """Measure `config.models`, and write geometry.csv, geometry_differences.csv and report.html to `out`.

    Every input is checked before the first model runs. A rerun reuses each model that was finished.
    Without `has_text`, vectors that are measured alone need no sentences.
    """
    if not config.models:
        raise XlmindicError("There is no model to audit. Name one, or list them in geometry.models.")
    RunFolder(out).refuse_if_study()
    refuse_idle_gpus()
    use_compilation_cache()
    files = [source for source in config.models if source.lower().endswith(SUFFIX)]
    if has_text or len(files) < len(config.models):
        parallel = read_parallel(config.data, config.languages, config.rows)
        vectors = {path: read_vectors(path, list(parallel.sentences), config.rows) for path in files}
    else:
        vectors = {path: read_vectors(path, config.languages, config.rows) for path in files}
        parallel = vectors[files[0]].numbered_rows()
    models = _resolve(config.models, lambda source: vectors.get(source) or resolve(source))
    _check(models, parallel, config)
    tokenizers = {model.name: model.tokenizer for model in models if not isinstance(model, Vectors)}
    warnings = [
        each for name, own in tokenizers.items() for each in reading_warnings(own, name, parallel.sentences)
    ]
    for warning in warnings:
        progress.warn(warning)
    make_folder(out)
    geometries = []
    for model in models:
        # A copy's weights are let go once it is measured, so that only one model's are in memory.
        folder = measure_once(dataclasses.replace(model), parallel, config, as_path(out) / "measured")
        geometry = load_geometry(folder, config, model.name, model.pretrain_seed, model.training_sizes)
        geometries.append(geometry)
    write_audit(out, geometries, warnings)
    return [*without_warnings(audit_summary(geometries)), Paragraph(f"The report is {out}/report.html")]


def _resolve(sources: Sequence[str], resolve: Callable[[str], Measurable]) -> list[Measurable]:
    """Models of one name are averaged as seeds of one arm, so others that share a name get their paths."""
    models = {source: resolve(source) for source in dict.fromkeys(sources)}
    clashing = {
        a.name
        for (first, a), (second, b) in itertools.combinations(models.items(), 2)
        if a.name == b.name and as_path(first).parent != as_path(second).parent
    }
    return [
        dataclasses.replace(model, name=source) if model.name in clashing else model
        for source, model in models.items()
    ]


def _check(models: Sequence[Measurable], parallel: Parallel, config: GeometryConfig) -> None:
    names = [model.name for model in models]
    if unknown := [name for name in config.training_sizes if name not in names]:
        raise XlmindicError(
            f"geometry.training_sizes: no model is '{unknown[0]}'. {suggest(unknown[0], names)}"
        )
    for model in models:
        try:
            check_model(model, parallel, config)
        except XlmindicError as error:
            raise XlmindicError(f"{model.name}: {error}") from None
