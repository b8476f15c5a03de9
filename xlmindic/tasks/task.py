"""A task that has been read and checked."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.checksums import fingerprint
from xlmindic.core.defaults import Defaults
from xlmindic.core.groups import group_by
from xlmindic.stats.scores import Score
from xlmindic.stats.views import View
from xlmindic.text.normaliser import normalise

if TYPE_CHECKING:
    from xlmindic.tasks.kinds import TaskKind

# Raise it whenever the same data and settings would give other scores, so that old seeds are not mixed in.
METHOD_VERSION = 1

VIEW_MARK = "@"  # a view's test set goes among the languages, under such a code as hi@romanised
S = TypeVar("S", bound=Score)
_LEARNT = ("train", "dev")
Labels = Sequence[tuple[str, ...]]  # one tuple to an example


# Stored results are found by a fingerprint of these fields, so a kind's own data goes in `parts`.
class Example(NamedTuple):
    text: str  # for tagging, the words with spaces between them
    labels: tuple[str, ...]  # the class, the right option's text, or a tag for each word
    parts: tuple[str, ...] = ()  # whatever else its kind reads: the options, or the words


class Fit(NamedTuple):
    """One fine-tuned model: the languages that it learns from, and those that it is scored on."""

    name: str
    train: tuple[str, ...]
    test: tuple[str, ...]


@dataclass(frozen=True)
class Task:
    name: str
    kind: "type[TaskKind]"
    config: TaskConfig  # with `preset` and `protocol` filled in
    splits: dict[str, dict[str, list[Example]]]  # by language, then train, dev or test
    notes: tuple[str, ...] = ()  # rows left out, and whatever else a reader of the scores should know
    defaults: Defaults = field(default_factory=Defaults, compare=False)  # of its run, or else today's
    method: int = METHOD_VERSION
    has_default_grid: bool = False  # the user asked for no search, so it is a small one, with one seed
    same_text: "Callable[[Task, int], Task] | None" = field(default=None, compare=False)  # at a max_length
    longest: int | None = None  # tokens that the model may take, once `same_text` has applied max_length
    cut: Mapping[tuple[str, str], Sequence[bool]] = field(
        default_factory=dict
    )  # by it, by split and language
    views: Mapping[str, View] = field(default_factory=dict)  # by their codes in `splits`

    def language_of(self, code: str) -> str:
        return self.views[code].language if code in self.views else code

    def original_of(self, code: str) -> str:
        """The test set whose examples this one has. An example seen in one form is left out of every form."""
        return view.language if (view := self.views.get(code)) and view.is_paired else code

    def named(self, score: S) -> S:
        """As it is reported: a view's score is that of its own task, in its language."""
        view = self.views.get(score.language)
        return replace(score, task=view.title, language=view.language) if view else score

    def languages(self, split: str = "test") -> tuple[str, ...]:
        return tuple(language for language, splits in self.splits.items() if split in splits)

    def examples(self, split: str, languages: Sequence[str]) -> list[Example]:
        return [example for language in languages for example in self.splits[language].get(split, ())]

    def labels(self, languages: Sequence[str], splits: Sequence[str] = _LEARNT) -> list[str]:
        examples = (example for split in splits for example in self.examples(split, languages))
        return sorted({label for example in examples for label in example.labels})

    @property
    def fits(self) -> list[Fit]:
        if not self.kind.is_fine_tuned:
            return [Fit(language, (), (language,)) for language in self.languages()]
        if self.config.protocol == "per_language":
            forms = group_by(self.languages(), self.language_of)
            return [Fit(language, (language,), tuple(own)) for language, own in forms.items()]
        return [Fit("all", self.config.train_languages or self.languages("train"), self.languages())]

    @functools.cached_property
    def withheld(self) -> list[str]:
        """The languages whose test examples have no answers. They get predictions, and no score."""
        has_answers = any(column.key == "label_column" for column in self.kind.columns)
        tests = {code: self.splits[code]["test"] for code in self.languages() if has_answers}
        return [code for code, own in tests.items() if not any(any(each.labels) for each in own)]

    def scored(self, fit: Fit) -> list[str]:
        return [code for code in fit.test if code not in self.withheld]

    def truncated(self, split: str, language: str, are_cut: Sequence[bool]) -> int:
        """The count of examples that lost text: to `same_text`, or to the model's own limit."""
        return sum(map(max, are_cut, self.cut.get((split, language), are_cut)))

    def overlap(self, fit: Fit) -> dict[str, int]:
        return {code: len(rows) for code, rows in self.seen(fit).items()}

    def seen(self, fit: Fit) -> dict[str, set[int]]:
        """For each language, the test examples whose text the model also met in train or dev."""

        def comparable(example: Example) -> str:
            return " ".join(
                normalise(" ".join([example.text, *example.parts[: self.kind.reads_two_texts]])).split()
            )

        met = self.examples("train", fit.train) + self.examples("dev", fit.train)
        texts = set(map(comparable, met))
        tests = {code: self.splits[code]["test"] if texts else () for code in fit.test}
        return {
            code: {at for at, e in enumerate(own) if comparable(e) in texts} for code, own in tests.items()
        }

    @functools.cached_property
    def data(self) -> dict[str, str]:
        """A fingerprint of each language's examples."""
        return {language: fingerprint(splits) for language, splits in self.splits.items()}

    @functools.cached_property
    def tested_on(self) -> dict[str, str]:
        """A fingerprint of each language's test set."""
        return {code: fingerprint(self.splits[code]["test"]) for code in self.languages()}

    @functools.cached_property
    def trained_on(self) -> dict[str, str]:
        """For each fit, a fingerprint of all that it learns from. No test example counts."""
        return {
            fit.name: fingerprint([[code, self.examples(s, [code])] for code in fit.train for s in _LEARNT])
            for fit in self.fits
        }

    def with_settings(self, **settings: Any) -> "Task":
        return self.with_fields(config=replace(self.config, **settings))

    def with_fields(self, **fields: Any) -> "Task":
        """For those that change no example."""
        changed = replace(self, **fields)
        # They are slow to compute again.
        vars(changed).update(data=self.data, trained_on=self.trained_on, tested_on=self.tested_on)
        return changed


def protocol_name(protocol: str | None, train_languages: Sequence[str], is_fine_tuned: bool) -> str:
    """As scores.csv has it."""
    if not is_fine_tuned:
        return "no fine-tuning"
    return f"zero_shot from {'+'.join(train_languages)}" if train_languages else protocol or ""
