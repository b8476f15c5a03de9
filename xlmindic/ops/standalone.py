"""Evaluate and audit models that are already trained, outside any study."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xlmindic.config.evaluation import GeometryConfig, TaskConfig
from xlmindic.config.schema import build
from xlmindic.core import progress
from xlmindic.core.accelerators import refuse_idle_gpus
from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.files import as_path, is_folder, make_folder
from xlmindic.core.machine import use_compilation_cache
from xlmindic.data.parallel import Parallel, read_parallel
from xlmindic.geometry.measure import Measurable, check_model, geometry_folder, load_geometry, measure_once
from xlmindic.geometry.vectors import SUFFIX, Vectors, read_vectors
from xlmindic.models.pretrained import Pretrained
from xlmindic.report.floors import floor_warnings
from xlmindic.report.geometry import audit_summary, write_audit
from xlmindic.report.page import Block, Paragraph
from xlmindic.report.search import search_table
from xlmindic.report.tables import score_table
from xlmindic.report.terminal import without_warnings
from xlmindic.stats.floors import standings, update_floors
from xlmindic.stats.scores import Score, update_scores
from xlmindic.store.folder import FLOORS, SEARCH, RunFolder
from xlmindic.tasks.evaluate import dev_score, evaluate, texts_to_check, with_unknown
from xlmindic.tasks.floors import ngram_floor
from xlmindic.tasks.load import load_task
from xlmindic.tasks.search import update_searches
from xlmindic.tasks.store import Evaluation, keep_tokenizer, latest_search
from xlmindic.tasks.task import Task
from xlmindic.text.normaliser import NORMALISER_VERSIONS
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.losses import reading_warnings, warnings_by_source


def find_task(source: str, table: dict[str, Any], data: str | None) -> Task:
    """`source` is a preset's name, or a folder."""
    path, has_other_source = as_path(source), data or {"path", "dataset"} & table.keys()
    if "/" in source or "\\" in source or (is_folder(path) and not has_other_source):
        source, table = path.resolve().name, {"path": source} | table
    return load_task(source, build(TaskConfig, table), None, data)


def evaluate_tasks(
    model: Pretrained, tasks: Sequence[Task], out: str, arm: str
) -> Iterator[tuple[list[Score], list[Block]]]:
    """Each task's scores and their summary, once they are in scores.csv."""
    refuse_idle_gpus()
    use_compilation_cache()
    home = as_path(out) / re.sub(r"[^\w+-]+", "-", arm).strip("-")[-100:]
    home = home if model.pretrain_seed is None else home / str(model.pretrain_seed)
    evaluated = [Evaluation(path.parent, 0) for path in home.glob("*/*/settings.json")]
    if saved := {each.pretrained for each in evaluated if each.record.is_done()}:
        model = _as_first_used(model, saved.__contains__)
    table = as_path(out) / "scores.csv"
    update_scores(table, [])  # a file that cannot be added to is refused before training
    update_floors(as_path(out) / FLOORS, [])
    update_searches(as_path(out) / SEARCH, [])
    if any("untrained" in (task.config.floors or ()) for task in tasks):
        raise XlmindicError('only a study has the untrained floor. Set floors to ["ngrams"], or to [].')
    for warning in warnings_by_source(model.tokenizer, model.name, texts_to_check(tasks)):
        progress.warn(warning)
    for task in tasks:
        scores = with_unknown(evaluate(model, task, home / task.name, arm), model.tokenizer, task)
        if task.config.keep_model:
            keep_tokenizer(home / task.name, model)
        update_scores(table, scores)
        floors = []
        if task.config.floors != ():
            floors = ngram_floor(task, model.tokenizer.pipeline or Pipeline(), as_path(out) / "_shared", arm)
        update_floors(as_path(out) / FLOORS, floors)
        summary = score_table(scores, dev_score(home / task.name), floors)
        search = latest_search(home / task.name)
        tried = search.rows(arm, task.name, model.pretrain_seed) if search else []
        update_searches(
            as_path(out) / SEARCH, tried, arm=arm, task=task.name, pretrain_seed=model.pretrain_seed
        )
        yield (
            scores,
            [*([search_table(tried)] if tried else []), summary, *floor_warnings(standings(scores, floors))],
        )


def audit_models(
    config: GeometryConfig, out: str, resolve: Callable[[str], Measurable], has_text: bool = True
) -> list[Block]:
    """Measure `config.models`, and write geometry.csv, geometry_differences.csv and report.html to `out`.

    Every input is checked before the first model runs. A rerun reuses each model that was finished.
    Without `has_text`, vectors that are measured alone need no sentences.
    """
    if not config.models:
        raise XlmindicError("There is no model to audit. Name one, or list them in geometry.models.")
    if RunFolder(out).record.exists():
        raise XlmindicError(f"{out} holds a study, whose report this would replace. Choose another --out.")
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
    if (measured := as_path(out) / "measured").exists():
        models = [
            _as_first_used(
                model, lambda identity: geometry_folder(measured, identity, parallel, config).exists()
            )
            if isinstance(model, Pretrained)
            else model
            for model in models
        ]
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
        folder = measure_once(dataclasses.replace(model), parallel, config, measured)
        geometry = load_geometry(folder, config, model.name, model.pretrain_seed, model.training_sizes)
        geometries.append(geometry)
    write_audit(out, geometries, warnings)
    return [*without_warnings(audit_summary(geometries)), Paragraph(f"The report is {out}/report.html")]


def _as_first_used(model: Pretrained, has_results: Callable[[str], bool]) -> Pretrained:
    """A model with a scheme in front keeps the version of the normaliser that its results were made with."""
    if model.with_normaliser and not has_results(model.identity):
        for earlier in map(model.with_normaliser, NORMALISER_VERSIONS[:-1]):
            if has_results(earlier.identity):
                return dataclasses.replace(earlier, name=model.name)
    return model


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
