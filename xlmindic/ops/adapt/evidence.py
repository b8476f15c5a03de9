"""The data that an adaptation is chosen and reported on."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core import progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import TransientError, XlmindicError
from xlmindic.core.files import as_path, is_folder
from xlmindic.data.parallel import MissingLanguages, read_parallel
from xlmindic.ops.adapt.judges import Judge, Part, Probe, Retrieval
from xlmindic.stats.examples import Counts, Influence, of_mean
from xlmindic.tasks.load import load_task, with_preset
from xlmindic.tasks.task import Task
from xlmindic.tasks.unseen import comparable

Sentences = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Gain:
    """A mean over languages, with half of its 95% interval over the examples."""

    before: float
    after: float
    margin: float

    @classmethod
    def of(cls, pairs: Sequence[tuple[Counts, Counts]]) -> "Gain":
        def influence(counts: Counts) -> Influence:
            return Influence.of("same", "", counts, np.ones(counts.numerators.shape[0], bool))

        variance = of_mean([influence(after).minus(influence(before)) for before, after in pairs])
        before, after = np.mean([[each.value() for each in pair] for pair in pairs], 0).tolist()
        return cls(before, after, float(variance.margin()))

    @property
    def change(self) -> float:
        return self.after - self.before


@dataclass(frozen=True)
class Evidence:
    lines: Mapping[Part, Sentences]  # of the corpus: its training text, and its held-out text
    pivot: str
    task: Task | None
    retrieval: Retrieval | None

    @functools.cached_property
    def judges(self) -> list[Judge]:
        """The one that chooses comes first."""
        return [judge for judge in (self.task and Probe(self.task, self.pivot), self.retrieval) if judge]

    @property
    def identity(self) -> str:
        return fingerprint([self.lines, self.pivot, self.task and self.task.data, self.retrieval])


def read_translations(source: str | None, languages: Sequence[str], data: str | None) -> Sentences:
    """With English, and without the languages that it lacks. By default, the data folder's or else FLORES."""
    home = as_path(data) / "parallel" if data else None
    names = [path.name for path in home.iterdir()] if home and is_folder(home) else []
    if not (
        name := source or (names[0] if len(names) == 1 else "flores" if "flores" in names or not data else "")
    ):
        return {}
    wanted = {*languages, "en"}
    try:
        try:
            return read_parallel(name, sorted(wanted), None, data).sentences
        except MissingLanguages as missing:
            if len(rest := sorted(wanted - {*missing.codes})) < 2:
                raise
            return read_parallel(name, rest, None, data).sentences
    except XlmindicError as error:
        if source or isinstance(error, TransientError):
            raise
        progress.warn(f"there is no parallel text to choose on: {error}")
        return {}


def tested_sentences(
    task: Task | None, languages: Sequence[str], data: str | None, is_flores: bool
) -> set[str]:
    """Of the named task and of the data folder's. For the Hub's FLORES, of SIB-200, which is made of it."""
    home, tasks = as_path(data or "") / "tasks", [task] if task else []
    names = [path.name for path in home.iterdir() if is_folder(path)] if data and is_folder(home) else []
    for name in ["sib200"] if is_flores else sorted(names):
        try:
            with progress.silence():
                tasks.append(load_task(name, with_preset(name, TaskConfig(), data), list(languages), data))
        except XlmindicError as error:
            cause = str(error).partition(". ")[0].rstrip(".")
            progress.warn(f"the test sentences of {name} may be among those that are chosen on: {cause}.")
    tests = ((each, example) for each in tasks for example in each.examples("test", each.languages()))
    return {comparable(text) for each, example in tests for text in each.kind.texts(example)} - {""}
