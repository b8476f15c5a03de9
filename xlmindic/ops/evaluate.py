"""Evaluate a model that is already trained, as a study of one arm with only two stages."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

from upath import UPath

from xlmindic.config.choices import CHOSEN
from xlmindic.config.evaluation import SEARCHABLE, TaskConfig
from xlmindic.config.schema import build
from xlmindic.config.study import Arm, Study, recorded_table
from xlmindic.config.training import ModelConfig, PretrainConfig
from xlmindic.core import progress
from xlmindic.core.accelerators import refuse_idle_gpus
from xlmindic.core.defaults import Defaults
from xlmindic.core.done import Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, is_folder
from xlmindic.core.machine import keeping_all_memory, use_compilation_cache
from xlmindic.data.tables import name_key
from xlmindic.models.pretrained import Pretrained
from xlmindic.report.floors import floor_warnings
from xlmindic.report.page import Block, Paragraph
from xlmindic.report.search import search_table
from xlmindic.report.tables import score_tables, score_warnings
from xlmindic.report.views import loss_blocks
from xlmindic.stats.floors import FloorScore, standings, update_floors
from xlmindic.stats.scores import Score, update_scores
from xlmindic.stats.views import losses, update_losses
from xlmindic.store.folder import FLOORS, SEARCH, VIEWS, RunFolder, SeedFolder
from xlmindic.store.models import Loaded, load_model, normalised
from xlmindic.study.arm import ArmInputs
from xlmindic.study.graph import build_graph
from xlmindic.study.request import Request
from xlmindic.study.scores import Results
from xlmindic.study.stage import Work, all_stages
from xlmindic.tasks.evaluate import dev_score, texts_to_check, with_unknown
from xlmindic.tasks.floors import ngram_floor
from xlmindic.tasks.given_head import score_head
from xlmindic.tasks.kept import keep_tokenizer
from xlmindic.tasks.load import load_task, refuse_idle_settings, with_preset
from xlmindic.tasks.recipes import with_recipe
from xlmindic.tasks.same_text import SameText
from xlmindic.tasks.search import update_searches
from xlmindic.tasks.store import LATEST, Evaluation, latest_search
from xlmindic.tasks.task import Task
from xlmindic.tasks.unseen import trained_on
from xlmindic.tasks.views import with_views
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.losses import warnings_by_source


def find_tasks(
    sources: Sequence[str],
    table: dict[str, Any],
    data: str | None,
    defaults: Defaults,
    languages: list[str] | None = None,
    needs_train: bool = True,
) -> list[Task]:
    """Each source is a preset's name, or a folder. Results keep the defaults that they began with."""
    recorded = {key: value for key, value in recorded_table("tasks", defaults).items() if value != CHOSEN}
    tasks = [
        _find_task(source, table, recorded, data, defaults, languages, needs_train) for source in sources
    ]
    if not tasks:
        raise XlmindicError("There is no task to evaluate on. Name a preset or a folder.")
    refuse_idle_settings(tasks)
    return tasks


def _find_task(
    source: str,
    table: dict[str, Any],
    recorded: dict[str, Any],
    data: str | None,
    defaults: Defaults,
    languages: list[str] | None,
    needs_train: bool,
) -> Task:
    path, has_other_source = as_path(source), data or {"path", "dataset"} & table.keys()
    if "/" in source or "\\" in source or (is_folder(path) and not has_other_source):
        source, table = path.resolve().name, {"path": source} | table
    config = with_preset(source, build(TaskConfig, recorded | table), data, defaults)
    task = with_views(load_task(source, config, languages, data, needs_train=needs_train))
    return dataclasses.replace(task, defaults=defaults)


class _GivenModel(ArmInputs):
    """An arm that is its starting model."""

    def model(self, seed: int | None) -> Pretrained:
        assert self.start
        return self.start

    def task_folder(self, seed: int | None, task: str) -> UPath:
        home, own = self.run.path / self.name, self.model(seed).pretrain_seed
        return (home if own is None else home / str(own)) / task


def evaluate_tasks(
    loaded: Loaded, tasks: Sequence[Task], run: RunFolder, name: str | None, fine_tune: bool = True
) -> Iterator[tuple[list[Score], list[Block]]]:
    """Each task's scores and their summary, once they are in scores.csv.

    Without `fine_tune`, or on a task that has no train split, the model's own head is scored.
    """
    as_it_is = [task for task in tasks if task.kind.is_fine_tuned and not (fine_tune and task.fits[0].train)]
    for task in as_it_is:
        _check_head(loaded, task)
    refuse_idle_gpus()
    use_compilation_cache()
    model = loaded.encoder
    if recorded_table("arm", run.defaults)["normalise"]:
        model = normalised(model)
    update_scores(run.path / "scores.csv", [])  # a file that cannot be added to is refused before training
    update_floors(run.path / FLOORS, [])
    update_searches(run.path / SEARCH, [])
    if any("untrained" in (task.config.floors or ()) for task in tasks):
        raise XlmindicError('only a study has the untrained floor. Set floors to ["ngrams"], or to [].')
    for warning in warnings_by_source(model.tokenizer, model.name, texts_to_check(tasks)):
        progress.warn(warning)
    name = _claim_name(loaded, run, name)
    run.defaults.tell_kept()
    for given in tasks:
        if given in as_it_is:
            yield _score_as_it_is(loaded, given, run, name)
            continue
        task = with_recipe(_cut_fairly(given, model, loaded.folder), model.config)
        arm = _arm(model, task, run, name)
        study, stages = Study(name, "", name, {name: arm.config}), all_stages()
        for node in build_graph([arm], [stages["evaluate"], stages["ngrams"]]):
            with keeping_all_memory():
                node.stage.run(Work(node.job, Request({}, name), study, run, [arm].copy))
        yield _write_results(arm, task, name)


def _claim_name(loaded: Loaded, run: RunFolder, given: str | None) -> str:
    """Two runs may each have an arm called uniscript. The second is then named with its run."""
    if not (folder := loaded.folder):
        return given or loaded.encoder.name
    home = folder.path.parent
    for name in [given] if given else [loaded.encoder.name, "/".join(home.parts[-2:]), str(home)]:
        owner = Record(run.shared("model", name_key(name)).with_suffix(".json"), "evaluated_arm")
        if given or _is_free(owner, home, run.path / _folder_name(name)):
            break
    if name != (given or loaded.encoder.name):
        progress.say(
            f"Another run's arm is called {loaded.encoder.name} in {run.path}, so this one is {name}."
        )
    owner.write(arm=str(home))
    return name


def _is_free(owner: Record, home: UPath, results: UPath) -> bool:
    """The arm may have been moved, which its models' identities show."""
    if owner.is_done(arm=str(home)):
        return True
    evaluated = {Evaluation.latest(path.parent).pretrained for path in results.glob(f"*/*/{LATEST}")}
    own = (SeedFolder(path) for path in home.iterdir())
    return evaluated <= {load_model(each).identity for each in own if each.finished.is_done()}


def _cut_fairly(task: Task, model: Pretrained, folder: SeedFolder | None) -> Task:
    """So that it reads as much as the models that it is likely to be compared with, in other commands.

    Those of a run's model are the run's other arms. Behind a scheme, a published model reads what it would
    as written, and may take more tokens for that.
    """
    tokenizer, longest = model.tokenizer, model.config.max_length
    if not task.config.same_text or task.kind.reads_in_windows:
        return task
    if folder:
        homes = (
            SeedFolder(path.parent.parent) for path in folder.path.parent.parent.glob("*/0/model/model.json")
        )
        models = [model, *(load_model(home) for home in homes if home.path.parent != folder.path.parent)]
        return task.with_fields(
            same_text=SameText(lambda: [task.kind.reader(m.tokenizer, m.config, task.config) for m in models])
        )
    if tokenizer.is_published and tokenizer.pipeline and tokenizer.pipeline.schemes:
        plain = tokenizer.with_pipeline(Pipeline((), tokenizer.pipeline.normaliser))
        as_written = task.kind.reader(plain, model.config, task.config)
        return task.with_fields(same_text=SameText(lambda: [as_written]), longest=longest)
    return task


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w+-]+", "-", name).strip("-")[-100:]


def _arm(model: Pretrained, task: Task, run: RunFolder, name: str) -> ArmInputs:
    config = Arm(
        tuple(dict.fromkeys(map(task.language_of, task.splits))),
        model=ModelConfig(start_from=model.name),
        pretrain=PretrainConfig(steps=0),
        tasks={task.name: task.config},
        floors=("ngrams",),
    )
    return _GivenModel(_folder_name(name), config, run, Pipeline(), start=model, tasks=[task])


def _write_results(arm: ArmInputs, task: Task, name: str) -> tuple[list[Score], list[Block]]:
    model, folder, out = arm.model(None), arm.task_folder(None, task.name), arm.run.path
    if task.config.keep_model:
        keep_tokenizer(folder, model)
    arm.run.defaults.save()
    results, search = Results([arm]), latest_search(folder)
    tried = search.rows(name, task.name, model.pretrain_seed) if search else []
    update_searches(out / SEARCH, tried, arm=name, task=task.name, pretrain_seed=model.pretrain_seed)
    scores, summary = _add_scores(task, results.scores(), results.floors(), out, name, dev_score(folder))
    if task.withheld:
        summary.append(Paragraph(f"Each seed's predictions.jsonl is in {Evaluation.latest(folder).folder}"))
    return scores, [*([search_table(tried)] if tried else []), *summary]


def _add_scores(
    task: Task, scores: list[Score], floors: list[FloorScore], out: UPath, name: str, dev: float | None = None
) -> tuple[list[Score], list[Block]]:
    scores = [dataclasses.replace(score, arm=name) for score in scores]
    floors = [dataclasses.replace(floor, arm=name) for floor in floors]
    update_scores(out / "scores.csv", scores)
    update_floors(out / FLOORS, floors)
    update_losses(out / VIEWS, lost := losses(task.views.values(), scores, floors))
    summary = [*score_tables(scores, dev, floors), *loss_blocks(lost)]
    return scores, [*summary, *floor_warnings(standings(scores, floors)), *score_warnings(scores)]


def _check_head(loaded: Loaded, task: Task) -> None:
    if not loaded.head:
        remedy = "Leave out --no-fine-tune." if task.fits[0].train else "Add one, or give a fine-tuned model."
        lack = "" if task.fits[0].train else f", and task '{task.name}' has no train split"
        raise XlmindicError(f"{loaded.source} is not fine-tuned{lack}. {remedy}")
    if (head := loaded.head[0]).transformers_class != task.kind.transformers_class:
        raise XlmindicError(
            f"{loaded.source} has a head for {head.transformers_class}, and task '{task.name}' is "
            f"{task.kind.name}. Give another model, or fine-tune it on a train split."
        )
    given = [key for key in (*SEARCHABLE, "keep_model") if getattr(task.config, key) and key != "max_length"]
    if idle := given + ["a list of max_length"] * bool(task.config.grid):
        raise XlmindicError(
            f"task '{task.name}': nothing is fine-tuned, so {idle[0]} has no effect. Remove it."
        )


def _score_as_it_is(loaded: Loaded, task: Task, run: RunFolder, name: str) -> tuple[list[Score], list[Block]]:
    """Its tokenizer is its own: the head never learnt from text that we had normalised."""
    (model, head), folder = loaded.with_head, run.path / _folder_name(name) / f"{task.name}-as-it-is"
    progress.say(f"{task.name}: {name} is scored as it is, with no fine-tuning.")
    seen = trained_on(task)
    seen |= {code: seen[task.original_of(code)] for code in task.views}
    length: Any = task.config.max_length or head.max_length
    scores = score_head(model, head.labels, length, head.pooling, task, seen, folder)
    arm, floors = _arm(model, task, run, name), []
    if task.fits[0].train and arm.config.floors_of(task.name):
        floors = ngram_floor(task, arm.reading, run.path / "_shared", name, seen)
    named = [task.named(score) for score in with_unknown(scores, model.tokenizer, task)]
    floors = [dataclasses.replace(task.named(floor), influence="") for floor in floors]
    scores, summary = _add_scores(task, named, floors, run.path, name)
    return scores, [*summary, Paragraph(f"Its predictions are in {folder / 'predictions.jsonl'}")]
