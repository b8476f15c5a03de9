"""Evaluate a model that is already trained, as a study of one arm with only two stages."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

from upath import UPath

from xlmindic.config.evaluation import TaskConfig
from xlmindic.config.schema import build
from xlmindic.config.study import Arm, Study
from xlmindic.config.training import ModelConfig, PretrainConfig
from xlmindic.core import progress
from xlmindic.core.accelerators import refuse_idle_gpus
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, is_folder
from xlmindic.core.machine import keeping_all_memory, use_compilation_cache
from xlmindic.models.pretrained import Pretrained
from xlmindic.report.floors import floor_warnings
from xlmindic.report.page import Block
from xlmindic.report.search import search_table
from xlmindic.report.tables import score_table
from xlmindic.stats.floors import standings, update_floors
from xlmindic.stats.scores import Score, update_scores
from xlmindic.store.folder import FLOORS, SEARCH, RunFolder
from xlmindic.study.arm import ArmInputs
from xlmindic.study.floors import saved_floors
from xlmindic.study.graph import build_graph
from xlmindic.study.request import Request
from xlmindic.study.stage import Work, all_stages
from xlmindic.tasks.evaluate import dev_score, saved_scores, texts_to_check, with_unknown
from xlmindic.tasks.kept import keep_tokenizer
from xlmindic.tasks.load import load_task
from xlmindic.tasks.search import update_searches
from xlmindic.tasks.store import latest_search
from xlmindic.tasks.task import Task
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.losses import warnings_by_source


def find_task(source: str, table: dict[str, Any], data: str | None) -> Task:
    """`source` is a preset's name, or a folder."""
    path, has_other_source = as_path(source), data or {"path", "dataset"} & table.keys()
    if "/" in source or "\\" in source or (is_folder(path) and not has_other_source):
        source, table = path.resolve().name, {"path": source} | table
    return load_task(source, build(TaskConfig, table), None, data)


class _GivenModel(ArmInputs):
    """An arm that is its starting model."""

    def model(self, seed: int | None) -> Pretrained:
        assert self.start
        return self.start

    def task_folder(self, seed: int | None, task: str) -> UPath:
        home, own = self.run.path / self.name, self.model(seed).pretrain_seed
        return (home if own is None else home / str(own)) / task


def evaluate_tasks(
    model: Pretrained, tasks: Sequence[Task], out: str, name: str
) -> Iterator[tuple[list[Score], list[Block]]]:
    """Each task's scores and their summary, once they are in scores.csv."""
    refuse_idle_gpus()
    use_compilation_cache()
    run = RunFolder(out)
    update_scores(run.path / "scores.csv", [])  # a file that cannot be added to is refused before training
    update_floors(run.path / FLOORS, [])
    update_searches(run.path / SEARCH, [])
    if any("untrained" in (task.config.floors or ()) for task in tasks):
        raise XlmindicError('only a study has the untrained floor. Set floors to ["ngrams"], or to [].')
    for warning in warnings_by_source(model.tokenizer, model.name, texts_to_check(tasks)):
        progress.warn(warning)
    for task in tasks:
        arm = _arm(model, task, run, name)
        study, stages = Study(name, "", name, {name: arm.config}), all_stages()
        for node in build_graph([arm], [stages["evaluate"], stages["ngrams"]]):
            with keeping_all_memory():
                node.stage.run(Work(node.job, Request({}, name), study, run, [arm].copy))
        yield _write_results(arm, task, name)


def _arm(model: Pretrained, task: Task, run: RunFolder, name: str) -> ArmInputs:
    config = Arm(
        tuple(task.splits),
        model=ModelConfig(start_from=model.name),
        pretrain=PretrainConfig(steps=0),
        tasks={task.name: task.config},
        floors=("ngrams",),
    )
    folder = re.sub(r"[^\w+-]+", "-", name).strip("-")[-100:]
    return _GivenModel(folder, config, run, Pipeline(), start=model, tasks=[task])


def _write_results(arm: ArmInputs, task: Task, name: str) -> tuple[list[Score], list[Block]]:
    model, folder, out = arm.model(None), arm.task_folder(None, task.name), arm.run.path
    if task.config.keep_model:
        keep_tokenizer(folder, model)
    scores = with_unknown(saved_scores(folder, name), model.tokenizer, task)
    update_scores(out / "scores.csv", scores)
    floors = [dataclasses.replace(floor, arm=name) for floor in saved_floors([arm])]
    update_floors(out / FLOORS, floors)
    search = latest_search(folder)
    tried = search.rows(name, task.name, model.pretrain_seed) if search else []
    update_searches(out / SEARCH, tried, arm=name, task=task.name, pretrain_seed=model.pretrain_seed)
    summary: list[Block] = [search_table(tried)] if tried else []
    summary += [score_table(scores, dev_score(folder), floors), *floor_warnings(standings(scores, floors))]
    return scores, summary
