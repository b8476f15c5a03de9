"""Score a model on a task, doing only the seeds that are not saved yet."""

import dataclasses
from collections.abc import Iterator

from xlmindic.files import AnyPath
from xlmindic.models.pretrained import Pretrained
from xlmindic.progress import say
from xlmindic.readers.scores import Score
from xlmindic.tasks import runs
from xlmindic.tasks.presets import Recipe, resolve_recipe
from xlmindic.tasks.store import Store
from xlmindic.tasks.task import Task


def evaluate(model: Pretrained, task: Task, folder: AnyPath, arm: str) -> list[Score]:
    """Test scores for each language, metric and seed. Other settings or data get a subfolder of their own."""
    recipe = resolve_recipe(task.config, model.config.family)
    recipe = dataclasses.replace(recipe, max_length=min(recipe.max_length, model.config.max_length))
    store = _open_store(model, task, recipe, folder)
    missing = {fit: _missing_seeds(task, store, fit.name) for fit in task.fits}
    for note in task.notes if any(missing.values()) else ():
        say(f"{task.name}: {note}")
    for fit, seeds in missing.items():
        title = f"{arm} on {task.name}" + ("" if fit.name == "all" else f" {fit.name}")
        if seeds and task.kind == "cloze":
            runs.run_cloze(model, task, fit, recipe, store, title)
        elif seeds:
            runs.run_seeds(
                model, task, fit, recipe, [seed for seed in seeds if seed is not None], store, title
            )
    store.mark_latest(task.config.seeds)
    return list(_scores(model, task, store, arm))


def dev_score(folder: AnyPath) -> float | None:
    """The last evaluation's mean headline score on dev, by which to choose its settings."""
    store, seeds = Store.latest(folder)
    settings = store.settings()
    if settings["task"]["kind"] == "cloze":
        return None
    scores = [store.run(fit, seed).result()["dev"] for fit in settings["fits"] for seed in range(seeds)]
    return sum(scores) / len(scores)


def _open_store(model: Pretrained, task: Task, recipe: Recipe, folder: AnyPath) -> Store:
    identity = {
        "model": model.identity,
        "pretrain_seed": model.pretrain_seed,
        "task": task.identity,
        "recipe": recipe,
    }
    fits = {fit.name: fit.train for fit in task.fits}
    return Store.create(
        folder, identity, identity | {"config": model.config, "fits": fits, "notes": task.notes}
    )


def _seeds(task: Task) -> list[int | None]:
    return [None] if task.kind == "cloze" else list(range(task.config.seeds))


def _missing_seeds(task: Task, store: Store, fit: str) -> list[int | None]:
    with_model = task.config.keep_model and task.kind != "cloze"
    return [seed for seed in _seeds(task) if not store.run(fit, seed).is_done(with_model)]


def _scores(model: Pretrained, task: Task, store: Store, arm: str) -> Iterator[Score]:
    for fit in task.fits:
        results = {seed: store.run(fit.name, seed).result()["test"] for seed in _seeds(task)}
        for code in fit.test:
            for seed, result in results.items():
                for metric, fields in result[code].items():
                    yield Score(
                        arm,
                        task.name,
                        code,
                        metric,
                        model.pretrain_seed,
                        seed,
                        protocol=task.protocol,
                        **fields,
                    )
