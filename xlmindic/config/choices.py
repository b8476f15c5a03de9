"""The settings that a study file leaves open, chosen from the size of its corpus and from its other keys.

Each choice is recorded under what it follows from, so a run keeps it when these tables change.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from xlmindic.config.corpus import TokenizerConfig
from xlmindic.config.schema import default_values
from xlmindic.config.training import DEFAULT_FAMILY, FAMILY_WITH_NO_LAYERS, ModelConfig, PretrainConfig
from xlmindic.core.defaults import Defaults
from xlmindic.core.languages import lookup_language

CHOSEN = "chosen"  # a key's default, until it is
OPEN = {
    "arm": ["pretrain_seeds"],
    "tokenizer": ["vocab_size"],
    "model": ["family", "hidden_size", "layers", "init", "attention", "window"],
    "pretrain": [
        "steps", "batch_size", "sequence_length", "optimizer", "learning_rate", "decay_steps", "mask_rate",
        "beta2",
    ],
    "signal": ["scheme"],
    "tasks": ["seeds"],
}  # fmt: skip
BY_CORPUS = {"tokenizer.vocab_size", "model.hidden_size"}
BY_CORPUS |= {"pretrain.steps", "pretrain.batch_size", "pretrain.sequence_length"}
TEXT_SIZE = "size of the text"
_UNMEASURED = 10**12  # bytes. It stands in while only other keys matter

_SEEDS = {"pretraining": 3, "in all": 9}
_PASSES, _BYTES_A_TOKEN, _MOST_STEPS, _FEWEST_STEPS = 3, 8, 100_000, 200
# Up to so many bytes of text: the width, the batch and the length of a row.
_SCALES = {5e7: (128, 8, 128), 1e9: (256, 64, 256), 2e10: (512, 256, 512), math.inf: (768, 256, 512)}
# Up to each width: the layers, and the learning rates of the default family and of the paper's.
_WIDTHS = {
    128: (2, 5e-3, 1e-3),
    256: (4, 3e-3, 5e-4),
    512: (8, 1.5e-3, 2.5e-4),
    math.inf: (12, 8e-4, 1.25e-4),
}
_WIDEST_SMALL = 256  # up to which a run is too short to learn from random weights and wide attention
_STUDENT: dict[str, Any] = {
    "vocab_size": 22_000,
    "family": FAMILY_WITH_NO_LAYERS,
    "hidden_size": 256,
    "layers": 0,
    "init": "bert",
}
_STUDENT |= {"learning_rates": {"embeddings": 3e-3, "new": 1e-3, "trained": 5e-5}}  # by what learns
LATIN_SCHEMES = {"Arab": "arabic", "Cyrl": "iso9", "Grek": "iso843", "Thai": "iso11940", "Olck": "olchiki"}
LATIN_SCHEMES |= {"Mtei": "meetei"}

Table = dict[str, Any]


def chosen_vocabularies(defaults: Defaults) -> list[int]:
    """The sizes that the run has chosen: for its text, and for a student."""
    size, student = defaults.recorded(TEXT_SIZE), defaults.recorded("student")
    return [each["vocab_size"] for each in (size and _by_size(size["bytes"], defaults), student) if each]


def with_implied_family(shared: Table, layers: Iterable[Table]) -> Table:
    """The default family has no `embedding_size`, so a file that gives one anywhere means the paper's."""
    models = [_table(table.get("model")) for table in (shared, *layers)]
    if "family" in models[0] or not any("embedding_size" in each and "family" not in each for each in models):
        return shared
    return shared | {"model": models[0] | {"family": ModelConfig.family}}


def choose(arm: Table, defaults: Defaults) -> Table:
    """Fills an arm's tables in place, and gives the choices that a user should see, by their dotted keys.

    A value of the wrong type is passed over, for `build` to name.
    """
    tokenizer, model, pretrain = (_table(arm[name]) for name in ("tokenizer", "model", "pretrain"))
    before = {"tokenizer": dict(tokenizer), "model": dict(model), "pretrain": dict(pretrain)}
    is_new, distil = not model.get("start_from"), _table(arm["distil"])
    if distil:
        _choose_student(arm, is_new, defaults)
    trains = pretrain.get("steps") != 0 or bool(_table(arm["vocabulary"]).get("steps"))
    _choose_seeds(arm, trains or bool(distil), defaults)
    for table in (arm, _table(arm["signal"])):
        if table.get("scheme") == CHOSEN:
            table["scheme"] = _one_script(arm.get("languages"), defaults)
    if trains and CHOSEN in (*tokenizer.values(), *model.values(), *pretrain.values()):
        size = defaults.recorded(TEXT_SIZE)
        scale = _by_size(size["bytes"], defaults) if size else _by_size(_UNMEASURED, Defaults())
        _choose_length(pretrain, model, scale)
        if is_new:
            _fill(tokenizer, {"vocab_size": scale["vocab_size"]})
            _choose_model(model, pretrain, scale, defaults)
    chosen = {
        f"{name}.{key}": arm[name][key]
        for name, table in before.items()
        for key, value in table.items()
        if value == CHOSEN and arm[name][key] not in (CHOSEN, None)
    }
    for name, kind in (("tokenizer", TokenizerConfig), ("model", ModelConfig), ("pretrain", PretrainConfig)):
        if CHOSEN in _table(arm[name]).values():
            plain = {key: value for key, value in default_values(kind).items() if key in OPEN[name]}
            _fill(arm[name], defaults.table(f"{name}, where nothing is chosen", plain))
    return chosen


def _table(value: Any) -> Table:
    return value if isinstance(value, dict) else {}


def _number(value: Any, otherwise: float = 1) -> Any:
    return value if type(value) in (int, float) and 0 < value < 10**18 else otherwise


def _fill(table: Table, values: Mapping[str, Any]) -> None:
    table |= {key: value for key, value in values.items() if table.get(key) == CHOSEN}


def _choose_student(arm: Table, is_new: bool, defaults: Defaults) -> None:
    """It is pretrained first only if the file gives pretrain.steps."""
    tokenizer, model, pretrain, distil = map(
        _table, map(arm.get, ("tokenizer", "model", "pretrain", "distil"))
    )
    student = defaults.table("student", _STUDENT)
    _fill(pretrain, {"steps": 0})
    if is_new and pretrain.get("steps") == 0:
        _fill(tokenizer, student)
        _fill(model, {"layers": student["layers"]})
        _fill(model, student | ({"family": DEFAULT_FAMILY} if model.get("layers") else {}))
    if distil.get("learning_rate") is None:
        has_layers = model.get("layers") if is_new else distil.get("keep_layers") != 0
        rate = "embeddings" if distil.get("frozen") or not has_layers else "new" if is_new else "trained"
        distil["learning_rate"] = student["learning_rates"][rate]


def _choose_seeds(arm: Table, trains: bool, defaults: Defaults) -> None:
    tasks = [task for task in map(_table, _table(arm["tasks"]).values()) if task.get("seeds") == CHOSEN]
    if tasks or arm["pretrain_seeds"] == CHOSEN:
        seeds = defaults.table("seeds", _SEEDS)
        _fill(arm, {"pretrain_seeds": seeds["pretraining"] if trains else 1})
        for task in tasks:
            task["seeds"] = math.ceil(seeds["in all"] / _number(arm["pretrain_seeds"]))


def _one_script(languages: Any, defaults: Defaults) -> list[str]:
    """The schemes that write all of these languages in Latin letters."""
    names = languages if isinstance(languages, list) else [languages]
    scripts = {language.script for name in names if (language := lookup_language(str(name)))}
    schemes = defaults.get("schemes for other scripts", LATIN_SCHEMES)
    return ["iso15919", *(scheme for script, scheme in schemes.items() if script in scripts)]


def _by_size(size: int, defaults: Defaults) -> Table:
    width, batch, length = next(scale for most, scale in _SCALES.items() if size <= most)
    today = {"vocab_size": min(max(500 * round(size**0.5 / 275), 500), 50_000), "hidden_size": width}
    today |= {"batch_size": batch, "sequence_length": length, "tokens": _PASSES * size // _BYTES_A_TOKEN}
    return defaults.table(f"{size} bytes of text", today | {"steps": [_FEWEST_STEPS, _MOST_STEPS]})


def _choose_length(pretrain: Table, model: Table, scale: Table) -> None:
    """Within what the file's own keys allow."""
    length = min(scale["sequence_length"], _number(model.get("max_length"), math.inf))
    parts = _number(pretrain.get("microbatches")) * _number(pretrain.get("fsdp"))
    _fill(pretrain, {"sequence_length": length, "batch_size": parts * math.ceil(scale["batch_size"] / parts)})
    if pretrain.get("steps") == CHOSEN:
        steps = scale["tokens"] / (_number(pretrain["batch_size"]) * _number(pretrain["sequence_length"]))
        fewest, most = scale["steps"]
        phases = pretrain["phases"] if isinstance(pretrain["phases"], list) else [pretrain["phases"]]
        named = [
            pretrain["warmup_steps"],
            pretrain["decay_steps"],
            *(_table(p).get("after_step") for p in phases),
        ]
        pretrain["steps"] = max(int(float(f"{min(steps, most):.2g}")), fewest, 2 * max(map(_number, named)))


def _choose_model(model: Table, pretrain: Table, scale: Table, defaults: Defaults) -> None:
    if model.get("family") == CHOSEN:
        model["family"] = defaults.get("family", DEFAULT_FAMILY)
    heads = _number(model.get("heads"))
    _fill(model, {"hidden_size": heads * 2 * math.ceil(scale["hidden_size"] / heads / 2)})
    family, width = str(model.get("family")).lower(), _number(model.get("hidden_size"))
    recipe = defaults.get(f"recipe for {family} of width {width}", _recipe(family, width))
    _fill(model, recipe)
    decay = recipe["decay"] and max(round(recipe["decay"] * _number(pretrain.get("steps"))), 1)
    _fill(pretrain, recipe | {"decay_steps": decay})


def _recipe(family: str, width: int) -> Table:
    """`decay` is the fraction of the steps over which the rate falls."""
    layers, rate, papers_rate = next(row for widest, row in _WIDTHS.items() if width <= widest)
    is_small = width <= _WIDEST_SMALL
    recipe: Table = {"layers": layers, "attention": None, "window": None}
    if family != DEFAULT_FAMILY:
        return recipe | {"init": "fast" if is_small else "bert", "learning_rate": papers_rate, "decay": None}
    recipe |= {"optimizer": "muon", "learning_rate": rate, "beta2": 0.98, "mask_rate": 0.25, "decay": 0.4}
    if is_small:
        return recipe | {"init": "cooccurrence", "attention": ["local", "global"], "window": 2}
    return recipe | {"init": "bert"}
