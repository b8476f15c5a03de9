"""Whether each arm's scheme reaches its languages: told before training, in the report and on the card."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fontTools.unicodedata import script_name

from xlmindic.config.study import Study
from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_json
from xlmindic.core.languages import find_language
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.report.page import Block, Table
from xlmindic.store.folder import RunFolder, SeedFolder
from xlmindic.study.arm import ArmInputs
from xlmindic.study.text import cleaned_text
from xlmindic.tasks.evaluate import texts_to_check
from xlmindic.text.back import BRAHMIC
from xlmindic.text.conversion import Conversion, conversion
from xlmindic.text.pipeline import Pipeline

_DOCUMENTS, _CHARACTERS = 200, 250  # of the corpus in each language, and of each document
_LONG_TABLE = 16
_SCHEMES_FOR = {
    "Arab": "'arabic', or use 'abjad'", "Cyrl": "'iso9' or 'turkic'", "Grek": "'iso843'",
    "Thai": "'iso11940'", "Olck": "'olchiki'", "Mtei": "'meetei'",
    **dict.fromkeys([*BRAHMIC, "Thaa"], "'iso15919'"),
}  # fmt: skip


@dataclass(frozen=True)
class _Arm:
    name: str
    settings: dict[str, Any]
    pipeline: Pipeline  # a signal-only arm's is that of its signal

    @property
    def schemes(self) -> str:
        return " + ".join(scheme.name for scheme in self.pipeline.schemes)

    def differs_only_in_scheme(self, other: "_Arm") -> bool:
        def rest(settings: dict[str, Any]) -> dict[str, Any]:
            signal = settings["signal"]
            return settings | {"scheme": None, "signal": signal and signal | {"scheme": None}}

        # `normalise` changes nothing in a corpus, but it does change how a model from elsewhere reads a task.
        has_scheme = self.schemes or other.schemes
        return (
            bool(has_scheme)
            and self.settings != other.settings
            and rest(self.settings) == rest(other.settings)
        )


@dataclass(frozen=True)
class SchemeCheck:
    """Of one arm, on the start of each language's training text."""

    arm: _Arm
    others: Sequence[_Arm]
    sample: Mapping[str, str] | XlmindicError  # or why it could not be read

    @functools.cached_property
    def conversions(self) -> dict[str, Conversion]:
        sample = self.sample if self.arm.schemes and isinstance(self.sample, Mapping) else {}
        return {
            code: found for code, text in sample.items() if (found := conversion(self.arm.pipeline, text))
        }

    @functools.cached_property
    def warnings(self) -> list[str]:
        if isinstance(self.sample, Mapping):
            return [*self._left_in_script(), *self._same_text(self.sample)]
        return (
            [f"what the arm {self.arm.name} converts was not checked: {self.sample}"]
            if self.arm.schemes
            else []
        )

    def _left_in_script(self) -> Iterator[str]:
        for code, found in self.conversions.items():
            if found.is_left:
                scheme = _SCHEMES_FOR.get(found.script, "a scheme for that script")
                yield (
                    f"the arm {self.arm.name} leaves {find_language(code).name} ({code}) in the "
                    f"{script_name(found.script)} script: {self.arm.schemes} converts {found.fraction:.1%} "
                    f"of its letters. So this arm does not put its languages in one script. Add {scheme}."
                )

    def _same_text(self, sample: Mapping[str, str]) -> Iterator[str]:
        for other in filter(self.arm.differs_only_in_scheme, self.others):
            if all(self.arm.pipeline(text) == other.pipeline(text) for text in sample.values()):
                first, second = sorted([self.arm.name, other.name])
                yield (
                    f"the arms {first} and {second} differ only in scheme, and a sample of every language's "
                    "text comes out the same in both. Comparing them says nothing about scripts. Choose a "
                    "scheme that converts these languages."
                )


def check_schemes(study: Study, arms: Sequence[ArmInputs]) -> list[SchemeCheck]:
    """`arms` may be only some of the study's."""
    own = {
        arm.name: _Arm(arm.name, as_json(arm.config), arm.transliterated_view or arm.pipeline) for arm in arms
    }
    rest = {name: as_json(arm) for name, arm in study.arms.items() if name not in own}
    every = [*own.values(), *_named(rest, arms[0].pipeline.normaliser)]
    if not any(arm.schemes for arm in every):
        return []
    readers = {arm.corpus_folder.name: arm for arm in arms if arm.sources}
    samples = {name: _sample(functools.partial(cleaned_text, arm)) for name, arm in readers.items()}
    return [
        SchemeCheck(
            own[arm.name], every, samples[arm.corpus_folder.name] if arm.sources else _task_sample(arm)
        )
        for arm in arms
    ]


def _task_sample(arm: ArmInputs) -> dict[str, str] | XlmindicError:
    """For an encoder that has no corpus."""
    sources = [*texts_to_check(arm.tasks).values(), *([arm.parallel.sentences] if arm.parallel else [])]
    found = {code: texts for source in sources for code, texts in source.items()}
    return _joined(found) or XlmindicError("it has no corpus, and no task has been read.")


def _joined(texts: Mapping[str, Iterable[str]]) -> dict[str, str]:
    return {
        code: "\n".join(text[:_CHARACTERS] for text in itertools.islice(own, _DOCUMENTS))
        for code, own in texts.items()
    }


def _sample(open_corpus: Callable[[], CleanCorpus]) -> dict[str, str] | XlmindicError:
    try:
        corpus = open_corpus()
        return _joined({code: corpus.documents(code, "train") for code in corpus.languages})
    except XlmindicError as error:  # training needs only the shards
        return error


def card_warnings(run: RunFolder, folder: SeedFolder, stand_in: Mapping[str, list[str]]) -> list[str]:
    """By what each arm was trained with, whatever the study file says now. `stand_in` is for no corpus."""

    def trained(name: str, started: dict[str, Any]) -> Iterator[_Arm]:
        pipeline = Pipeline.from_record(started["inputs"]["scheme"])
        if started["settings"]["signal"]:
            return _named({name: started["settings"]}, pipeline.normaliser)
        return iter([_Arm(name, started["settings"], pipeline)])

    started, others = folder.started.read(), list[_Arm]()
    for name, settings in run.record.read()["study"]["arms"].items():
        with contextlib.suppress(XlmindicError):  # another arm's damage is no reason to refuse this one
            record = run.seed(name, 0).started
            others += (
                trained(name, record.read())
                if record.exists()
                else _named({name: settings}, run.normaliser())
            )
    sources = started["inputs"]["corpus"]
    sample = (
        _sample(lambda: CleanCorpus.open(run.shared("corpus", sources))) if sources else _joined(stand_in)
    )
    if isinstance(sample, XlmindicError):
        raise sample
    own = trained(folder.path.parent.name, started)
    return [warning for arm in own for warning in SchemeCheck(arm, others, sample).warnings]


def _named(settings: Mapping[str, dict[str, Any]], normaliser: int) -> Iterator[_Arm]:
    """The arms whose schemes can be found here. Any other is checked on the machine that runs it."""
    for name, own in settings.items():
        with contextlib.suppress(XlmindicError):
            yield _Arm(name, own, Pipeline((own["signal"] or own)["scheme"], normaliser))


def scheme_warnings(checks: Sequence[SchemeCheck]) -> list[str]:
    return list(dict.fromkeys(warning for check in checks for warning in check.warnings))


def tell_conversions(checks: Sequence[SchemeCheck]) -> None:
    for check in checks:
        if shares := [f"{code} {found.fraction:.1%}" for code, found in check.conversions.items()]:
            progress.say(f"{check.arm.name}: letters converted by {check.arm.schemes}: {', '.join(shares)}")
    for warning in scheme_warnings(checks):
        progress.warn(warning)


def conversion_tables(checks: Sequence[SchemeCheck]) -> list[Block]:
    """None where no arm has a scheme."""
    rows = sorted(
        [code, check.arm.name, check.arm.schemes, script_name(found.script), f"{found.fraction:.1%}"]
        for check in checks
        for code, found in check.conversions.items()
    )
    caption = (
        "Letters of each language's own script that the arm's scheme converts, in a sample of the corpus"
    )
    columns = ["language", "arm", "scheme", "script", "converted"]
    return [Table(caption, columns, rows, folded=len(rows) > _LONG_TABLE)] if rows else []
