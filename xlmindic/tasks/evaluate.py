"""Score a model on a task, doing only the seeds that are not saved yet."""

import contextlib
import dataclasses
import functools
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import safetensors.numpy

from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import AnyPath, as_path
from xlmindic.core.progress import say, track, warn
from xlmindic.models.config import EncoderConfig, fastest_dtype
from xlmindic.models.families import family_of, training_defaults
from xlmindic.models.pretrained import Pretrained, Weights
from xlmindic.models.sentence import SENTENCE
from xlmindic.stats.scores import GRID_SUFFIX, Score
from xlmindic.tasks.finetune import Diverged, FineTuning, TunedSeed
from xlmindic.tasks.kinds import TrainedKind
from xlmindic.tasks.presets import Recipe, resolve_recipe
from xlmindic.tasks.search import Search, as_text, described, settings_of
from xlmindic.tasks.store import MODEL, SPARE, Evaluation, Evaluations, latest_search
from xlmindic.tasks.task import Fit, Labels, Task
from xlmindic.tokenizer.base import Tokenizer
from xlmindic.tokenizer.losses import Texts, unknown_rate

Shard = Sequence[int]  # its number, and how many there are
_SPARE_BYTES = 1 << 27  # of all an evaluation's models, up to which they are stored unasked


def evaluate(
    model: Pretrained, task: Task, folder: AnyPath, arm: str, shard: Shard | None = None
) -> list[Score]:
    """Test scores for each language, metric and seed. Other settings or data get a subfolder of their own.

    A `shard` does some of a search's settings, or else some seeds, for a later call to find. It gives none.
    """
    evaluations, search = Evaluations(folder, task.config), None
    if shard:
        _evaluate_shard(model, task, evaluations, arm, shard)
        return []
    if task.config.grid:
        search = _search(model, task, evaluations, arm)
        for warning in search.warnings(arm, task.name):
            warn(warning)
        task = task.with_settings(**search.chosen)
    fits = _fits(model, task, evaluations, arm)
    for fit in fits:
        fit.score(fit.missing_seeds())
        if task.config.keep_model == "best" and task.kind.is_fine_tuned:
            fit.keep_best()
    fits[0].saved.mark_latest(search)
    return _scores(fits[0].saved, search, arm, task.name)


def most_shards(task: Task) -> int:
    """Seeds that vie to be the one kept cannot run apart."""
    if task.config.grid:
        return len(settings_of(task.config.grid))
    return task.config.seeds if task.kind.is_fine_tuned and task.config.keep_model != "best" else 1


def _evaluate_shard(model: Pretrained, task: Task, evaluations: Evaluations, arm: str, shard: Shard) -> None:
    number, count = shard
    if task.config.grid:
        for settings in settings_of(task.config.grid)[number::count]:
            _on_dev(model, task, settings, evaluations, arm)
        return
    for fit in _fits(model, task, evaluations, arm):
        fit.score([seed for seed in fit.missing_seeds() if seed in fit.saved.seeds[number::count]])


def _asked_recipe(encoder: EncoderConfig, task: Task) -> Recipe:
    family = training_defaults(family_of(encoder), task.defaults)
    recipe = resolve_recipe(task.config, family["recipe"], task.defaults)
    if task.kind.sentence_of(encoder, task.config):
        return dataclasses.replace(recipe, pooling=SENTENCE)
    if issubclass(task.kind, TrainedKind) and task.kind.pools and not task.config.pooling:
        return dataclasses.replace(recipe, pooling=family["pooling"])
    return recipe


def recipe_of(encoder: EncoderConfig, task: Task) -> Recipe:
    recipe = _asked_recipe(encoder, task)
    return dataclasses.replace(recipe, max_length=min(recipe.max_length, encoder.max_length))


def as_read(encoder: EncoderConfig, task: Task) -> Task:
    """With its texts cut alike for every arm. Its settings must be single values."""
    return task.same_text(task, _asked_recipe(encoder, task).max_length) if task.same_text else task


def evaluation_key(model: Pretrained, task: Task) -> dict[str, Any]:
    """All that a seed's scores depend on. A precision of `auto` is left open."""
    task = as_read(model.config, task)
    key = {name: getattr(task.config, name) for name in ("protocol", "train_languages", "layer")}
    key |= {"model": model.identity, "pretrain_seed": model.pretrain_seed, "kind": task.kind.name}
    key |= {"data": fingerprint(task.data), "method": task.method, "longest": task.longest}
    key |= vars(recipe_of(model.config, task))
    if task.kind.is_fine_tuned and task.config.precision != "auto":
        key["precision"] = task.config.precision
    return key


def _auto_precision(task: Task) -> str:
    return task.defaults.settle(f"precision of {task.name}", fastest_dtype())


def _fits(model: Pretrained, task: Task, evaluations: Evaluations, arm: str) -> list["_FitWork"]:
    task = as_read(model.config, task)
    key = evaluation_key(model, task)
    if not (saved := evaluations.find(key)):
        if "precision" not in key:
            key["precision"] = _auto_precision(task) if task.kind.is_fine_tuned else ""
        fits = {fit.name: fit.train for fit in task.fits}
        saved = evaluations.add(
            key, trained_on=task.trained_on, config=model.config, fits=fits, notes=task.notes
        )
    return [
        _FitWork(model, task, fit, saved, evaluations.trained_like(saved, fit.name), arm) for fit in task.fits
    ]


def _search(model: Pretrained, task: Task, evaluations: Evaluations, arm: str) -> Search:
    dev = [_on_dev(model, task, settings, evaluations, arm) for settings in settings_of(task.config.grid)]
    if set(dev) == {None}:
        raise XlmindicError(
            f"task '{task.name}': the loss is not finite with any setting. Lower its learning_rate."
        )
    return Search(task.config.grid, dev, task.has_default_grid)


def _on_dev(
    model: Pretrained, task: Task, settings: dict[str, Any], evaluations: Evaluations, arm: str
) -> float | None:
    """The mean over seeds and fits, or None if a seed diverges."""
    scores: list[float] = []
    tried = task.with_settings(**settings, seeds=1 if task.has_default_grid else task.config.seeds)
    for fit in _fits(model, tried, evaluations, f"{arm} ({described(settings)})"):
        if (own := fit.dev_scores()) is None:
            return None
        scores += own
    return statistics.fmean(scores)


@dataclasses.dataclass
class _FitWork:
    """The seeds of one fit, under one set of settings."""

    model: Pretrained
    task: Task
    fit: Fit
    saved: Evaluation
    alike: list[Evaluation]  # that have the same fine-tuned models, `saved` among them
    arm: str

    @property
    def _title(self) -> str:
        return f"{self.arm} on {self.task.name}" + ("" if self.fit.name == "all" else f" {self.fit.name}")

    def _tuning(self, fit: Fit) -> FineTuning:
        if (precision := self.saved.settings["precision"]) == "auto":
            precision = _auto_precision(self.task)
            warn(
                f"{self.saved.folder} holds seeds that record no precision, and the rest will be in "
                f"{precision}. If those ran on another kind of device, set the task's precision, to do all "
                "of them again."
            )
        return FineTuning(self.model, self.task, fit, self.saved.recipe, precision)

    def missing_seeds(self) -> list[int | None]:
        return self.saved.missing_seeds(self.fit.name, self.task.config.keep_model is True)

    def dev_scores(self) -> list[float] | None:
        """Of every seed, or None if one diverges. The test split is not even encoded."""
        name, found = self.fit.name, {}
        for seed, each in itertools.product(range(self.task.config.seeds), self.alike):
            for record in (each.trial(name, seed), each.result(name, seed)):
                if seed not in found and record.is_done():
                    found[seed] = record.read()["dev"]
        if None in found.values():
            return None
        if seeds := [seed for seed in range(self.task.config.seeds) if seed not in found]:
            tuning = self._tuning(self.fit._replace(test=()))
            with (
                track(self._title, len(seeds) * tuning.training.steps, "steps") as advance,
                contextlib.closing(tuning.run(seeds, advance)) as finished,
            ):
                try:
                    for tuned in finished:
                        self.saved.trial(name, tuned.seed).write(dev=tuned.dev, history=tuned.history)
                        found[tuned.seed] = tuned.dev
                except Diverged as error:
                    say(f"{self.arm} is left out of the search, as its loss is not finite.")
                    self.saved.trial(name, error.seed).write(dev=None)
                    return None
        return list(found.values())

    def keep_best(self) -> None:
        """The best seed may have no model stored, and once fine-tuned again it may not be the best."""
        name = self.fit.name
        while not self.saved.is_saved(name, best := self.saved.best_seed(name), model_kept=True):
            self.score([best])
        self.saved.drop_beaten(name)

    def score(self, seeds: Sequence[Any]) -> None:
        """Each seed is saved as it finishes. One whose weights are stored is not fine-tuned again."""
        task, name = self.task, self.fit.name
        if not seeds:
            return
        if not task.kind.is_fine_tuned:
            length = task.longest or self.saved.recipe.max_length
            scores, rows = task.kind.score_pretrained(self.model, task, name, length, self._title)
            test = dict.fromkeys(task.scored(self.fit), scores)
            self.saved.save(name, None, {"test": test, "precision": "float32"}, {name: rows}, {})
            return
        tuning = self._tuning(self.fit)
        facts, steps = self._facts(tuning), tuning.training.steps
        if not (seeds := [seed for seed in seeds if not self._score_stored(tuning, seed, facts)]):
            return
        if cut := sum(tuning.truncated["train"].values()):
            length = self.saved.recipe.max_length
            say(f"{self._title}: {cut:,} training example(s) are cut to {length} tokens.")
        done = (task.config.seeds - len(seeds)) * steps
        with (
            track(self._title, task.config.seeds * steps, "steps", done) as advance,
            contextlib.closing(tuning.run(seeds, advance)) as finished,
        ):
            for tuned in finished:
                self._save(tuning, tuned, facts, functools.partial(tuning.whole_weights, tuned))
                advance(0, f"seed {tuned.seed} scored {tuned.dev:.3f} on dev")

    def _score_stored(self, tuning: FineTuning, seed: int, facts: dict[str, Any]) -> bool:
        for each in self.alike:
            record = each.result(self.fit.name, seed)
            # A kind may take labels from the test split, and another head is another model.
            if record.is_done(labels=tuning.kind.labels) and (
                stored := each.stored_weights(self.fit.name, seed)
            ):
                result, weights = record.read(), safetensors.numpy.load(stored)
                tuned = TunedSeed(seed, weights, result["step"], result["dev"], result["history"])
                tuned.predictions = tuning.predict_test(weights)
                self._save(tuning, tuned, facts, weights.copy)
                return True
        return False

    def _facts(self, tuning: FineTuning) -> dict[str, Any]:
        """What is reported beside each score, by language and then metric."""
        facts, overlaps = {}, self.task.overlap(self.fit)
        for code in self.task.scored(self.fit):
            examples, truncated = self.task.splits[code]["test"], tuning.truncated["test"][code]
            counts = {"examples": len(examples), "truncated": truncated, "overlap": overlaps[code]}
            chance = tuning.kind.chance(examples)
            facts[code] = {metric: {"chance": value, **counts} for metric, value in chance.items()}
        return facts

    def _save(
        self, tuning: FineTuning, tuned: TunedSeed, facts: dict[str, Any], weights: Callable[[], Weights]
    ) -> None:
        name, keep_model = self.fit.name, self.task.config.keep_model
        test = {
            code: {metric: {"value": value, **facts[code][metric]} for metric, value in scores.items()}
            for code, scores in tuning.score("test", {c: tuned.predictions[c] for c in facts}).items()
        }
        result = {"test": test, "dev": tuned.dev, "step": tuned.step, "history": tuned.history}
        result |= {
            "labels": tuning.kind.labels,
            "steps": tuning.training.steps,
            "truncated": tuning.truncated,
        }
        result["precision"] = tuning.training.network.compute.dtype
        keeps = keep_model is True
        if keep_model == "best":
            best = self.saved.best_seed(name)
            keeps = best in (None, tuned.seed) or tuned.dev >= self.saved.result(name, best).read()["dev"]
            result["kept_as_best"] = keeps
        stored = {}
        if keeps or (not keep_model and self._are_small()):
            stored[MODEL if keeps else SPARE] = safetensors.numpy.save(weights())
        rows = {code: _rows(tuning, code, each) for code, each in tuned.predictions.items()}
        self.saved.save(name, tuned.seed, result, rows, stored)
        if keep_model == "best":
            self.saved.drop_beaten(name)

    def _are_small(self) -> bool:
        """Whether all its models are worth storing, so that new test text trains nothing."""
        size = sum(array.nbytes for array in self.model.weights.values())
        return size * self.task.config.seeds * len(self.task.fits) <= _SPARE_BYTES


def _rows(tuning: FineTuning, language: str, predicted: Labels) -> Iterator[dict[str, Any]]:
    for example, guess in zip(tuning.task.splits[language]["test"], predicted, strict=True):
        truth = None if language in tuning.task.withheld else tuning.kind.truth(example)
        yield {"label": truth, "prediction": tuning.kind.shown(guess)}


def saved_scores(folder: AnyPath, arm: str) -> list[Score]:
    """What `evaluate` last returned for this folder, which is named after its task."""
    return _scores(Evaluation.latest(folder), latest_search(folder), arm, as_path(folder).name)


def _scores(saved: Evaluation, search: Search | None, arm: str, task: str) -> list[Score]:
    settings = dict(vars(saved.recipe)) if saved.is_fine_tuned else {}
    if settings.get("pooling") == "first":  # it is what a recipe that names none means
        del settings["pooling"]
    for key, values in search.grid.items() if search else ():
        settings[key + GRID_SUFFIX] = "|".join(map(as_text, values))
    return [dataclasses.replace(score, recipe=described(settings)) for score in saved.scores(arm, task)]


def with_unknown(scores: Sequence[Score], tokenizer: Tokenizer, task: Task) -> list[Score]:
    """The rate depends on no seed, so it is not saved with them."""
    rates = {code: unknown_rate(tokenizer, texts) for code, texts in _texts(task, "test").items()}
    return [dataclasses.replace(score, unknown=rates[score.language]) for score in scores]


def texts_to_check(tasks: Sequence[Task]) -> dict[str, Texts]:
    """Each language's test text, which is what `unknown` counts, or else its training text."""
    return {f"the task {task.name}": _texts(task, "train") | _texts(task, "test") for task in tasks}


def _texts(task: Task, split: str) -> dict[str, list[str]]:
    examples = {code: task.splits[code][split] for code in task.languages(split)}
    return {
        code: [text for each in own for text in task.kind.texts_in_language(each)]
        for code, own in examples.items()
    }


def dev_score(folder: AnyPath) -> float | None:
    """The last evaluation's mean headline score on dev, by which to choose its settings."""
    saved = Evaluation.latest(folder)
    scores = [result.read()["dev"] for result in saved.finished()] if saved.is_fine_tuned else []
    return sum(scores) / len(scores) if scores else None
