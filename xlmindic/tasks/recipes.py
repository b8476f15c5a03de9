"""How to fine-tune a model of a given width, where the task names no learning rate."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from xlmindic.tasks.presets import chosen_settings, preset_of
from xlmindic.tasks.task import Task

if TYPE_CHECKING:
    from xlmindic.models.config import EncoderConfig

# Up to each width. A list is searched on dev. A small model knows few of a task's words, so most of what it
# learns must go into its embeddings. Its epochs are those that come to so many examples, within these bounds.
_RECIPES: dict[float, dict[str, Any]] = {
    0: {  # with no layers. Its embeddings are all that it knows, and all that aligns its languages
        "learning_rate": 3e-3,
        "embedding_learning_rate": [1e-5, 1e-4],
        "batch_size": 32,
        "epochs": {"examples": 16_000, "fewest": 3, "most": 10},
    },
    256: {
        "learning_rate": 1e-3,
        "embedding_learning_rate": [2e-3, 2e-2],
        "batch_size": 32,
        "epochs": {"examples": 9600, "fewest": 2, "most": 6},
    },
    512: {
        "learning_rate": [3e-5, 1e-4, 3e-4],
        "batch_size": 32,
        "epochs": {"examples": 9600, "fewest": 3, "most": 10},
    },
    math.inf: {"learning_rate": [1e-5, 2e-5, 5e-5]},
}
_RATES = ("learning_rate", "embedding_learning_rate")
_FROM_SCRATCH = [3e-5, 1e-4, 3e-4]  # for a model that is too wide for any of the recipes with epochs


def with_recipe(task: Task, model: EncoderConfig) -> Task:
    """A key that the task gives stays. A wide model keeps a preset's published settings."""
    if not (task.kind.is_fine_tuned and task.config.leaves_rates_open):
        return task
    config, recipe = task.config, _recipe(task, model.hidden_size if model.layers else 0)
    if "epochs" not in recipe and preset_of(config).is_published:
        return task
    if isinstance(epochs := recipe.get("epochs"), dict):
        examples = max(len(task.examples("train", fit.train)) for fit in task.fits)
        recipe["epochs"] = min(max(round(epochs["examples"] / examples), epochs["fewest"]), epochs["most"])
    given = chosen_settings(config)
    return _searching(task, {key: value for key, value in recipe.items() if key not in given})


def for_untrained(task: Task, width: int) -> Task:
    """A rate that suits a pretrained model may be far too low for one that starts from nothing."""
    if not (task.kind.is_fine_tuned and task.config.tune_floors):
        return task
    recipe = _recipe(task, width)
    rates = {key: recipe.get(key) for key in _RATES}
    return _searching(task, rates if "epochs" in recipe else rates | {"learning_rate": _FROM_SCRATCH})


def _recipe(task: Task, width: int) -> dict[str, Any]:
    today = next(recipe for widest, recipe in _RECIPES.items() if width <= widest)
    return dict(task.defaults.get(f"fine-tuning at width {width}", today))


def _searching(task: Task, settings: dict[str, Any]) -> Task:
    frozen = {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}
    return task.with_settings(**frozen).with_fields(has_default_grid=True)
