"""All that xlmindic knows of what the releases 877c7c9 and 76416c0 stored.

`upgrade` gives a record in today's form as it is read, and leaves its file alone. `recorded_defaults` gives
the one record that their run folders lack. So a read-only folder reads like any other, no file is moved, and
a kill loses nothing. The values here are those releases', and never follow a change of today's.
"""

import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from importlib import resources
from typing import Any

from xlmindic.core.checksums import fingerprint
from xlmindic.core.files import as_json

Json = dict[str, Any]
Records = Callable[[str], dict[str, Json]]  # a run's sound records as stored, by the paths that fit a glob

# A part of a cleaned corpus of version 1 has one zstd frame, which today's reader takes as it is.
_SECOND_VERSION = ("run", "pretraining", "task-settings", "floor", "job", "clean_corpus", "cleaning_state")
# What the first release left out. An empty `checksums` vouches for no file.
_LEFT_OUT: dict[str, Json] = {
    "model": {"keeps_untrained": False},
    "hub_tokenizer": {"marks_restored": False},
    "token_corpus": {"checksums": {}},
    "geometry": {"checksums": {}, "has_sentence_vector": False},
    "report": {"inputs": {}, "checksums": {}},
}
# What both releases did, where there is now a key.
_NO_SUCH_KEYS: dict[str, Json] = {
    "arm": {"normalise": False, "vocabulary": None, "distil": None, "romanised": None},
    "tasks": {
        "recipe": "preset",
        "test_examples": "all",
        "same_text": False,
        "tune_floors": False,
        "language_column": None,
        "views": [],
        "views_from": [],
    },
}
_MODERNBERT = {"attention": ["global", "local", "local"], "window": 64}
_MODERNBERT |= {"global_theta": 160_000.0, "local_theta": 10_000.0}
_OPTIMIZER_STAGES = {"optimizer-adam-": "optimizer-1-", "optimizer-schedule-": "optimizer-4-"}


def version_of(kind: str) -> int:
    """Of the records that this release writes."""
    return 2 if kind in _SECOND_VERSION else 1


def upgrade(kind: str, record: Json) -> Json:
    if record["version"] == 1 and kind in _FROM_VERSION_1:
        return _FROM_VERSION_1[kind](record)
    return as_json(_LEFT_OUT.get(kind, {})) | record


def name_in_checkpoint(name: str, version: int) -> str:
    """Version 1 numbers the optimiser's stages."""
    for today, then in _OPTIMIZER_STAGES.items() if version == 1 else ():
        name = name.replace(today, then)
    return name


def is_misread_corpus(built: Json, found: Json) -> bool:
    """Whether the first release may have taken the ids or the markup of these sources for text."""
    pairs = [(built[code], found[code]) for code in found if built[code]["normaliser"] == 1]
    return any(
        "recognised" in now and "recognised" not in then
        for old, new in pairs
        for then, now in zip(old["sources"], new["sources"], strict=False)
    )


@functools.cache
def _released() -> Json:
    """The defaults of 76416c0, which has every one of 877c7c9's."""
    own = json.loads(resources.files(__package__).joinpath("defaults-76416c0.json").read_text("utf-8"))
    return (
        own
        | {name: own[name] | keys for name, keys in _NO_SUCH_KEYS.items()}
        | {"idle keys are refused": False, "modules.json is read": False}
    )


def _filled(name: str, table: Json) -> Json:
    return {key: table.get(key, default) for key, default in _released()[name].items()}


def _shape(model: Json) -> Json:
    """What follows from a model's family and width."""
    width, family = model["hidden_size"], model["family"]
    shape = {"heads": max(width // 64, 1), "ffn_size": 4 * width}
    if family == "modernbert":
        return shape | {"ffn_size": 3 * width // 2} | _MODERNBERT
    return shape | {"output_embedding_size": width} if family == "rembert" else shape


def _warm_up(pretrain: Json) -> Json:
    return {"warmup_steps": min(pretrain["steps"] // 10, 5000)}


def _or(table: Json, defaults: Json) -> Json:
    return table | {key: value for key, value in defaults.items() if table[key] is None}


def _model(stored: Json) -> Json:
    model = _filled("model", stored)
    return model if model["start_from"] else _or(model, _shape(model))


def _arm(stored: Json, floors: list[str] | None = None) -> Json:
    """With a value for each key that it lacks or leaves open."""
    arm = stored | {name: _filled(name, stored[name]) for name in ("corpus", "tokenizer", "pretrain")}
    arm |= {name: _filled(name, stored[name]) for name in ("signal", "geometry") if stored[name]}
    arm["tasks"] = {name: _filled("tasks", task) for name, task in stored["tasks"].items()}
    arm["model"], arm["pretrain"] = _model(stored["model"]), _or(arm["pretrain"], _warm_up(arm["pretrain"]))
    if not arm["model"]["start_from"]:
        masking = _released()[f"family {arm['model']['family']}"]["masking"]
        arm["pretrain"] = _or(arm["pretrain"], {"masking": masking})
    return _or(
        {"floors": None} | _NO_SUCH_KEYS["arm"] | arm, {"floors": floors or _released()["arm"]["floors"]}
    )


def _floors(normaliser: int) -> list[str]:
    """The first release had no floors, and opening a run that it began fine-tunes nothing unasked."""
    return ["ngrams"] if normaliser == 1 else _released()["arm"]["floors"]


def _run(record: Json) -> Json:
    floors = _floors(record.get("normaliser", 1))
    # A study that had no such key was whole without any.
    arms = {name: _arm({"floors": []} | arm, floors) for name, arm in record["study"]["arms"].items()}
    return record | {"study": record["study"] | {"arms": arms, "quote_examples": True}}


def _pretraining(record: Json) -> Json:
    recipe = record.pop("recipe")
    inputs = {"corpus": recipe["corpus"], "scheme": recipe["scheme"]}
    inputs |= {"start": recipe["model"].get("start_from"), "signal": recipe["signal"].get("scheme")}
    return {"auto_precision": None} | record | {"settings": _arm(record["settings"]), "inputs": inputs}


def _task_settings(record: Json) -> Json:
    task, recipe = record.pop("task"), record.pop("recipe")
    return {
        # The first release took its machine's precision, and did not record it.
        "precision": "auto" if any(record["fits"].values()) else "",
        **{"pooling": "first", "embedding_learning_rate": None, **recipe},
        **{key: task.get(key) for key in ("kind", "protocol", "train_languages", "layer", "method")},
        "data": fingerprint(task["data"]),
        "trained_on": {},
        "longest": None,
        **record,
    }


def _task_result(record: Json) -> Json:
    return {"precision": "" if "dev" in record else "float32"} | record


def _floor(record: Json) -> Json:
    settings = record["settings"]
    model = {"model": _model(settings["model"])} if "model" in settings else {}
    return record | {"settings": settings | model | {"task": _filled("tasks", settings["task"])}}


def _job(record: Json) -> Json:
    record["job"]["shard"] = record["job"].pop("share")
    return record


def _clean_corpus(record: Json) -> Json:
    unknown = {code: [None] * len(each["part_characters"]) for code, each in record["languages"].items()}
    return {"part_checksums": unknown} | record


def _cleaning_state(record: Json) -> Json:
    return {"part_checksums": [None] * len(record["parts"]), "stamps": fingerprint([])} | record


_FROM_VERSION_1: dict[str, Callable[[Json], Json]] = {
    "run": _run,
    "pretraining": _pretraining,
    "task-settings": _task_settings,
    "task-result": _task_result,
    "floor": _floor,
    "job": _job,
    "clean_corpus": _clean_corpus,
    "cleaning_state": _cleaning_state,
}


def recorded_defaults(records: Records) -> Json:
    """What _shared/defaults.json would hold if an earlier release had written one. Empty for a new run."""
    runs, begun = (_of_version_1(records(pattern)) for pattern in ("run.json", "*/*/inputs.json"))
    if not (runs or begun):  # but `evaluate` may have written there
        evaluated = (_of_version_1(records(f"{home}/*/*/settings.json")) for home in ("*", "*/*"))
        return {"defaults": as_json(_released())} if any(evaluated) else {}
    arms = [arm for run in runs for arm in run["study"]["arms"].values()]
    arms += [each["settings"] for each in begun]
    defaults = as_json(_released())
    if runs:
        defaults["normaliser"] = runs[0].get("normaliser", 1)
    else:
        defaults["normaliser"] = begun[0]["recipe"]["scheme"]["normaliser"]
    defaults["arm"]["floors"] = _floors(defaults["normaliser"])
    for arm in map(_arm, arms):
        defaults[f"{arm['model']['family']} of width {arm['model']['hidden_size']}"] = _shape(arm["model"])
        defaults[f"{arm['pretrain']['steps']} steps"] = _warm_up(arm["pretrain"])
    defaults |= _work_begun(records)
    if runs and records("_shared/names/names.json"):
        defaults["built-in study"] = _study_file(runs[0]["study"])
    return {"defaults": defaults, "renamed": dict([*_tokenizers(records, arms), *_task_copies(arms)])}


def _of_version_1(records: dict[str, Json]) -> list[Json]:
    return [record for record in records.values() if record["version"] == 1]


def _work_begun(records: Records) -> Json:
    """The version of each stage that has run, and what `auto` came to."""
    found: Json = {"version of tokenizer": 1} if records("*/arm.json") else {}
    for started in records("*/0/inputs.json").values():
        found["version of pretrain"] = 1
        if started.get("auto_precision") and started["settings"]["pretrain"]["precision"] == "auto":
            found.setdefault("precision of pretraining", started["auto_precision"])
    for path, settings in records("*/0/tasks/*/*/settings.json").items():
        found["version of evaluate"] = 1
        if settings.get("precision"):
            found.setdefault(f"precision of {path.split('/')[3]}", settings["precision"])
    return found


def _changed(name: str, table: Json) -> Json:
    return {key: value for key, value in table.items() if value != _released()[name].get(key)}


def _tokenizers(records: Records, arms: Iterable[Json]) -> Iterator[tuple[str, str]]:
    """Their folders were named by only the settings that differ from the defaults."""
    stored = {path.split("/")[1]: each for path, each in records("_shared/tokenizer-*/manifest.json").items()}
    corpora = [each["inputs"] for each in records("_shared/corpus-*/manifest.json").values()]
    corpora += [each["sources"] for each in records("_shared/sources-*.json").values()]
    views = [[each["tokenizer"]["pipeline"]] for each in records("_shared/shards-*/manifest.json").values()]
    pipelines, settings = [each["pipeline"] for each in stored.values()], [arm["tokenizer"] for arm in arms]
    choices: list[list[Any]] = [corpora, pipelines, [[], *views], settings]
    distinct = ({fingerprint(each): each for each in own}.values() for own in choices)
    for corpus, pipeline, view, own in itertools.product(*distinct):
        old = f"tokenizer-{fingerprint([corpus, pipeline, *view, _changed('tokenizer', own)])}"
        if old in stored:
            yield f"tokenizer-{fingerprint([corpus, pipeline, *view, own])}", old


def _task_copies(arms: Iterable[Json]) -> Iterator[tuple[str, str]]:
    """Their folders' names left out a `target_language` of English."""
    for arm in map(_arm, arms):
        for name, task in arm["tasks"].items():
            keys = [task[key] for key in ("preset", "path", "dataset", "languages", "train_languages")]
            key = [name, keys, sorted(arm["languages"]), arm["data"]]
            if task["target_language"] == "en":
                yield f"task-{fingerprint([*key, 'en'])}", f"task-{fingerprint(key)}"


def _study_file(study: Json) -> Json:
    """One that gives these arms. The built-in study's has changed between the releases."""

    def written(arm: Json) -> Json:
        tables = ("corpus", "tokenizer", "model", "pretrain", "signal", "geometry")
        own = {name: _changed(name, arm[name]) for name in tables if arm[name]}
        own["tasks"] = {name: _changed("tasks", task) for name, task in arm["tasks"].items()}
        own["pretrain"].pop("microbatches", None)  # its default was 1
        given = {key: value for key, value in _changed("arm", arm).items() if value is not None}
        return given | own | {"data": None}

    arms = {name: written(arm) for name, arm in study["arms"].items()}
    first, *others = arms.values()
    shared = {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}
    own = {name: {key: arm[key] for key in arm.keys() - shared.keys()} for name, arm in arms.items()}
    del shared["data"]
    return {key: study[key] for key in ("name", "note", "baseline")} | shared | {"arms": own}
