"""An evaluation's folder.

latest.json                 names the settings that finished last, and any search that chose them
scores.json                 their scores as they are reported, on the unseen examples
SETTINGS/settings.json      the model, the data, the recipe and the precision, which SETTINGS stands for
SETTINGS/FIT/seed-N/        result.json, written last; predictions.jsonl; model.safetensors or weights.spare
SETTINGS/FIT/trial-N.json   a seed's score on dev, in a search
SETTINGS/FIT/zero-shot/     in their place, for a fit that has no training languages
SETTINGS/tokenizer/         for kept models that have no run folder to take it from; and source.json
"""

import functools
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from upath import UPath

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import FILES, Reader, Record
from xlmindic.core.files import AnyPath, as_json, as_path
from xlmindic.stats.scores import Score
from xlmindic.tasks.presets import RECIPE_KEYS, Recipe
from xlmindic.tasks.search import Search
from xlmindic.tasks.task import protocol_name

Key = Mapping[str, Any]  # values that a settings.json must hold
LATEST, _SETTINGS, _PREDICTIONS = "latest.json", "settings.json", "predictions.jsonl"
MODEL, SPARE = "model.safetensors", "weights.spare"
_OF_THE_MODEL = ("model", "pretrain_seed", "kind", "method", "precision", "longest")  # and recipe, and text
_EVALUATE_AGAIN = "Run the same study or evaluation again, which makes it anew."


def latest_record(folder: AnyPath) -> Record:
    return Record(as_path(folder) / LATEST, "evaluation", remedy=_EVALUATE_AGAIN)


def latest_search(folder: AnyPath) -> Search | None:
    found = latest_record(folder).read().get("search")
    return found and Search(**found)


@dataclass(frozen=True)
class Evaluation:
    """The first seeds that are saved under one set of settings."""

    folder: UPath
    seed_count: int
    reader: Reader = field(default=FILES, compare=False)

    @classmethod
    def latest(cls, folder: AnyPath) -> "Evaluation":
        latest = latest_record(folder).read()
        return cls(as_path(folder) / latest["settings"], latest["seeds"])

    @property
    def as_latest(self) -> tuple[str, int]:
        return self.folder.name, self.seed_count

    def mark_latest(self, search: Search | None = None) -> None:
        chosen_by = {"search": search} if search else {}
        latest_record(self.folder.parent).write(settings=self.folder.name, seeds=self.seed_count, **chosen_by)

    @property
    def record(self) -> Record:
        return Record(self.folder / _SETTINGS, "task-settings", remedy=_EVALUATE_AGAIN)

    @property
    def source(self) -> Record:
        """Names the model that was evaluated outside a study."""
        return Record(self.folder / "source.json", "task-source", remedy=_EVALUATE_AGAIN)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        return self.reader.read(self.record) or self.record.read()  # which says why there are none

    def has(self, key: Key) -> bool:
        """A task that fine-tunes nothing has no precision to choose."""
        names = key.keys() if self.is_fine_tuned else key.keys() - {"precision"}
        return all(self.settings[name] == as_json(key[name]) for name in names)

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{key: self.settings[key] for key in RECIPE_KEYS})

    @property
    def pretrained(self) -> str:
        """The `identity` of the model that was evaluated."""
        return self.settings["model"]

    @property
    def is_fine_tuned(self) -> bool:
        return any(self.settings["fits"].values())

    @property
    def seeds(self) -> list[int | None]:
        return list(range(self.seed_count)) if self.is_fine_tuned else [None]

    def trained_on(self, language: str) -> list[str]:
        """The training languages of the model that is scored on this one."""
        return self.settings["fits"].get("all") or self.settings["fits"][language]

    def result(self, fit: str, seed: int | None) -> Record:
        folder = self.folder / fit / ("zero-shot" if seed is None else f"seed-{seed}")
        remedy = f"Delete {folder}, and run the same study or evaluation again."
        return Record(folder / "result.json", "task-result", remedy=remedy)

    def trial(self, fit: str, seed: int) -> Record:
        return Record(self.folder / fit / f"trial-{seed}.json", "task-trial", remedy=_EVALUATE_AGAIN)

    def progress(self) -> int:
        """The count of its results and trials."""
        trials = (self.trial(fit, seed) for fit in self.settings["fits"] for seed in range(self.seed_count))
        return len(self.finished()) + sum(map(self.reader.is_done, trials))

    def prediction_rows(self, fit: str, seed: int | None) -> list[dict[str, Any]] | None:
        """None if they have been deleted."""
        if not self.reader.has((record := self.result(fit, seed)).file(_PREDICTIONS)):
            return None
        return list(map(json.loads, record.read_file(_PREDICTIONS).splitlines()))

    def predictions(self, fit: str, seed: int | None) -> dict[str, list[tuple[str, ...]]] | None:
        """By language."""
        if (rows := self.prediction_rows(fit, seed)) is None:
            return None
        found: dict[str, list[tuple[str, ...]]] = {}
        for row in rows:
            given = row["prediction"]
            found.setdefault(row["language"], []).append(
                tuple(given) if isinstance(given, list) else (given,)
            )
        return found

    def missing_seeds(self, fit: str, with_models: bool) -> list[int | None]:
        needed = {"model_kept": True} if with_models and self.is_fine_tuned else {}
        return [seed for seed in self.seeds if not self.is_saved(fit, seed, **needed)]

    def best_seed(self, fit: str) -> int | None:
        """On dev, of those that are saved. The first wins a tie."""
        results = {seed: self.reader.read(self.result(fit, seed)) for seed in range(self.seed_count)}
        scores = {seed: result["dev"] for seed, result in results.items() if result}
        return max(scores, key=scores.__getitem__, default=None)

    def drop_beaten(self, fit: str) -> None:
        """Deletes each model that was kept for being the best, once the seed that is best now has its own."""
        best = self.best_seed(fit)
        if not self.result(fit, best).is_done(model_kept=True):
            return
        for record in (self.result(fit, seed) for seed in self.seeds if seed != best):
            if record.is_done(kept_as_best=True):
                checksums = record.read()["checksums"]
                del checksums[MODEL]
                record.update(model_kept=False, kept_as_best=False, checksums=checksums)
                record.file(MODEL).unlink(missing_ok=True)

    def stored_weights(self, fit: str, seed: int) -> bytes | None:
        """Of a seed that is saved, if it has any that are sound."""
        record = self.result(fit, seed)
        for name in (MODEL, SPARE):
            if self.reader.has(record.file(name)) and record.is_whole(name):
                return record.read_file(name)
        return None

    def is_saved(self, fit: str, seed: int | None, **values: Any) -> bool:
        """Whether its result is sound and holds these values. Its predictions may have been deleted."""
        record = self.result(fit, seed)
        if self.reader.has(record.file(_PREDICTIONS)):
            return self.reader.is_whole(record, _PREDICTIONS, **values)
        return self.reader.is_done(record, **values)

    def finished(self) -> list[Record]:
        results = (self.result(fit, seed) for fit in self.settings["fits"] for seed in self.seeds)
        return list(filter(self.reader.is_done, results))

    def save(
        self,
        fit: str,
        seed: int | None,
        result: Mapping[str, Any],
        predictions: Mapping[str, Iterable[dict[str, Any]]],
        weights: Mapping[str, bytes],
    ) -> None:
        """`weights` has them under the name MODEL or SPARE, or is empty."""
        lines = (
            json.dumps({"language": code, "index": index, **row}, ensure_ascii=False) + "\n"
            for code, rows in predictions.items()
            for index, row in enumerate(rows)
        )
        files, record = {_PREDICTIONS: "".join(lines).encode(), **weights}, self.result(fit, seed)
        record.undo()
        for name in {MODEL, SPARE} - files.keys():
            record.file(name).unlink(missing_ok=True)
        record.write_with(files, **result, model_kept=MODEL in files)

    def scores(self, arm: str, task: str) -> list[Score]:
        """By language, then seed, then metric."""
        config, pretrain_seed = self.settings, self.settings["pretrain_seed"]
        protocol = protocol_name(config["protocol"], config["train_languages"], self.is_fine_tuned)
        scores = []
        for fit in self.settings["fits"]:
            results = {seed: self.result(fit, seed).read() for seed in self.seeds}
            for code in results[self.seeds[0]]["test"]:
                for seed, result in results.items():
                    how = {"protocol": protocol, "precision": result["precision"]}
                    for metric, fields in result["test"][code].items():
                        scores.append(Score(arm, task, code, metric, pretrain_seed, seed, **how, **fields))
        return scores


class Evaluations:
    """Those in one task's folder. Each is found by what its settings.json holds, whatever its name."""

    def __init__(self, folder: AnyPath, config: TaskConfig, reader: Reader = FILES) -> None:
        self._folder, self._config, self._reader = as_path(folder), config, reader
        self._latest = reader.read(latest_record(folder))
        found = (
            Evaluation(path, config.seeds, reader) for path in reader.folders_with(self._folder, _SETTINGS)
        )
        self._all = [each for each in found if reader.read(each.record)]

    def find(self, key: Key) -> Evaluation | None:
        """Of several that fit, as `auto` fits every precision, the one that has come furthest."""
        matching = [each for each in self._all if each.has(key)]
        if len(matching) < 2:
            return next(iter(matching), None)
        return max(
            matching, key=lambda each: (each.progress(), each.folder.name == self._latest.get("settings"))
        )

    def add(self, key: Key, **facts: Any) -> Evaluation:
        added = Evaluation(self._folder / fingerprint(key), self._config.seeds)
        added.record.write(**key, **facts)
        self._all.append(added)
        return added

    def trained_like(self, saved: Evaluation, fit: str) -> list[Evaluation]:
        """Those whose seeds of this fit are the same models. They may be scored on other test text."""
        key = {name: saved.settings[name] for name in (*RECIPE_KEYS, *_OF_THE_MODEL)}
        text = saved.settings["trained_on"].get(fit)
        others = (each for each in self._all if text and each.settings["trained_on"].get(fit) == text)
        return [saved, *(each for each in others if each != saved and each.has(key))]

    def left(self, key_with: Callable[[dict[str, Any]], Key]) -> float:
        """The fraction of the work that is still to do. `key_with` takes the settings that a search chose."""
        search = Search(**self._latest["search"]) if "search" in self._latest else None
        grid, asked = search.grid if search else {}, as_json(self._config.grid)
        if search and search.is_default and self._config.leaves_rates_open:  # as `status` knows no model
            grid = {key: values for key, values in grid.items() if not key.endswith("learning_rate")}
        if grid != asked:
            return 1
        if not (saved := self.find(key_with(search.chosen if search else {}))):
            return 1
        fits, keep_model = saved.settings["fits"], self._config.keep_model
        count = sum(len(saved.missing_seeds(fit, keep_model is True)) for fit in fits)
        if not count and keep_model == "best" and saved.is_fine_tuned:
            count = sum(not saved.is_saved(fit, saved.best_seed(fit), model_kept=True) for fit in fits)
        if not count and (self._latest.get("settings"), self._latest.get("seeds")) != saved.as_latest:
            count = 1
        return count / (len(fits) * len(saved.seeds))
