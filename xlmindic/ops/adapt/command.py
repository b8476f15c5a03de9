"""From a published encoder to an export, by way of a study with one model to make."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tomli_w

from xlmindic.config.study import build_study
from xlmindic.core import progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import write_csv, write_text
from xlmindic.corpus.clean import CleanCorpus, sample_lines
from xlmindic.hub import destination
from xlmindic.hub.card import last_part
from xlmindic.models.pretrained import Pretrained
from xlmindic.ops.adapt import outcome
from xlmindic.ops.adapt.budget import Table, training_keys
from xlmindic.ops.adapt.evidence import Evidence, read_translations, tested_sentences
from xlmindic.ops.adapt.judges import Part, Reader, Retrieval
from xlmindic.ops.adapt.remedies import (
    FEW_UNKNOWN,
    Trial,
    behind,
    joined_schemes,
    tokens_per_word,
    try_remedies,
)
from xlmindic.ops.export import export_model
from xlmindic.pretrain.teacher import Literacy
from xlmindic.report.page import Block, Paragraph, Section, write_page
from xlmindic.store.folder import RunFolder
from xlmindic.store.models import load_model, normalised, resolve_model
from xlmindic.tasks.task import Task
from xlmindic.tokenizer.losses import unknown_rate
from xlmindic.vocabulary.pieces import PieceTable

_ARM = "adapted"
_PAGE = "adaptation.html"  # report.html is for its study
_FROZEN = (
    "The schemes were chosen for the frozen model, and may not suit one that is fine-tuned. To compare the "
    "two models fine-tuned, add your task to the study file and run it."
)
_MB_A_LANGUAGE = 50
_SAMPLE_CHARACTERS, _LINES, _LINE_CHARACTERS = 100_000, 200, 300


@dataclass(frozen=True)
class Adaptation:
    source: str
    shared: Table  # the study's languages and text
    to: str
    run: RunFolder
    task: Task | None
    parallel: str | None
    pivot: str | None
    minutes: float | None
    teacher: str | None
    overwrite: bool
    run_study: Callable[..., object]
    show: Callable[[Sequence[Block]], None]

    def carry_out(self) -> list[outcome.Row]:
        record = Record(self.run.path / "adaptation.json", "adaptation")
        self._refuse_mistakes(record)
        model = normalised(resolve_model(self.source))
        PieceTable.of(model.tokenizer)  # it refuses one that cannot be trimmed
        if not record.exists():
            record.write()  # the folder is now ours
        base = self.shared | {"model": {"start_from": self.source}}
        base["corpus"] = base.get("corpus", {}) | {"max_mb": dict.fromkeys(self.languages, _MB_A_LANGUAGE)}
        reader, lines = Reader(model), self._lines(base)
        literacy = {code: Literacy.of(reader.model, code, lines["dev"][code]) for code in self.languages}
        tokens = {code: tokens_per_word(model.tokenizer, own) for code, own in lines["dev"].items()}
        self.show([reading := outcome.reading_table(model.name, literacy, tokens)])
        evidence = self._evidence(lines, [code for code, own in literacy.items() if not own.fault])

        def choose() -> dict[str, Any]:
            trials = list(try_remedies(reader, self.languages, evidence))
            return {"trials": trials, "arm": self._arm(model, trials, evidence)}

        # Kept, as a budget of time would come to other steps when the command is given again.
        chosen = record.once(
            choose, inputs=fingerprint([model.identity, evidence.identity, self.minutes, self.teacher])
        )
        trials = [outcome.trials_table([Trial(**each) for each in chosen["trials"]])] * bool(chosen["trials"])
        self.show(trials)
        arms = {"original": {"pretrain": {"steps": 0}}, _ARM: chosen["arm"]}
        write_text(
            study := self.run.path / "study.toml", tomli_w.dumps({"name": "adaptation", **base, "arms": arms})
        )
        self.run_study(str(study), str(self.run.path), until="pretrain", arm=_ARM, overwrite=self.overwrite)
        adapted = load_model(self.run.seed(_ARM, 0))
        rows = list(outcome.measure(reader, Reader(adapted), self.languages, evidence))
        write_csv(self.run.path / "adaptation.csv", outcome.COLUMNS, rows)
        losses = outcome.losses(rows)
        export_model(str(self.run.path / _ARM), self.to, overwrite=self.overwrite, cautions=losses)
        notes = [Paragraph(_FROZEN, "note")] * bool(chosen["arm"]["scheme"])
        sizes = [sum(array.nbytes for array in each.weights.values()) / 1e6 for each in (model, adapted)]
        answer, tables = outcome.answer(rows, chosen["arm"]["scheme"], *sizes), outcome.outcome_tables(rows)
        first, *others = tables
        sections = [
            Section("The answer", [*(Paragraph(each, "warning") for each in losses), answer, first, *notes]),
            Section("The text and the remedies", [*others, reading, *trials]),
        ]
        write_page(page := self.run.path / _PAGE, f"Adaptation of {last_part(self.source)}", sections)
        end = Paragraph(f"The model is in {self.to}, its report is {page}, and its study is {study}")
        self.show([*(Paragraph(each, "lead") for each in losses), *tables, *notes, answer, end])
        return rows

    @property
    def languages(self) -> list[str]:
        return self.shared["languages"]

    def _refuse_mistakes(self, record: Record) -> None:
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise XlmindicError(f"--minutes is {self.minutes}. Give a number above 0, or leave it out.")
        if self.teacher and not self.minutes:
            raise XlmindicError("--teacher is for training. Give it a budget with --minutes.")
        if self.run.record.exists() and not record.exists():
            raise XlmindicError(f"{self.run.path} holds another study. Choose another --out.")
        self.run.check()
        destination.check_destination(self.to, self.overwrite)

    def _lines(self, base: Table) -> dict[Part, dict[str, list[str]]]:
        """Of the corpus, which is cleaned first."""
        table: Table = base | {"name": "adaptation", "arms": {"original": {"pretrain": {"steps": 0}}}}
        table["arms"][_ARM] = {"pretrain": {"steps": 0}, "vocabulary": {"trim": True}}
        self.run_study(table, str(self.run.path), until="corpus", arm=_ARM)
        arm = build_study(table, "adapt", self.run.defaults).arms[_ARM]
        sources = self.run.sources(arm.corpus, arm.languages, arm.data).read()["sources"]
        clean = CleanCorpus.open(self.run.shared("corpus", sources))
        found: dict[Part, dict[str, Any]] = {
            "dev": {code: sample_lines(clean, code, _SAMPLE_CHARACTERS) for code in self.languages},
            "test": {code: clean.held_out_lines(code, _LINES) for code in self.languages},
        }
        return {
            part: {
                code: [line[:_LINE_CHARACTERS] for line in itertools.islice(own, 5 * _LINES)]
                for code, own in by_code.items()
            }
            for part, by_code in found.items()
        }

    def _evidence(self, lines: dict[Part, dict[str, list[str]]], well_read: Sequence[str]) -> Evidence:
        """The pivot is the first language that the model reads, or else English."""
        data = self.shared.get("data")
        has_own_text = not data and "corpus" in self.shared
        wanted = [*self.languages, *filter(None, [self.pivot])]
        sentences = (
            {} if has_own_text and not self.parallel else read_translations(self.parallel, wanted, data)
        )
        known = [code for code in well_read if code in sentences or not sentences]
        pivot = self.pivot or next(
            iter(known), "en" if "en" in sentences or not sentences else min(sentences)
        )
        retrieval = None
        if sentences:
            tested = tested_sentences(self.task, self.languages, data, is_flores=not (data or self.parallel))
            retrieval = Retrieval.of(
                {code: sentences[code] for code in (*wanted, "en") if code in sentences}, pivot, tested
            )
        evidence = Evidence(lines, pivot, self.task, retrieval)
        for judge in (each for each in evidence.judges if not any(map(each.scores, self.languages))):
            if self.parallel if judge is retrieval else self.task:
                what = (
                    f"{self.parallel} needs 60 rows or more, with {pivot} and another language"
                    if judge is retrieval
                    else "--task needs train, dev and test splits in one of the languages"
                )
                raise XlmindicError(f"{what}. Add them, or leave it out.")
        progress.say(f"The pivot language, with which the others are compared, is {pivot}.")
        return evidence

    def _arm(self, model: Pretrained, trials: Sequence[Trial], evidence: Evidence) -> Table:
        schemes = joined_schemes(each.scheme for each in trials if each.is_chosen)
        arm: Table = {
            "scheme": schemes,
            "pretrain_seeds": 1,
            "pretrain": {"steps": 0},
            "vocabulary": {"trim": True},
        }
        if not self.minutes:
            return arm
        tokenizer = behind(model.tokenizer, schemes)
        extends = any(unknown_rate(tokenizer, own) >= FEW_UNKNOWN for own in evidence.lines["dev"].values())
        teacher = resolve_model(self.teacher) if self.teacher else model
        keys = training_keys(
            model, self.minutes, self._teaching(model, evidence), teacher, len(self.languages), extends
        )
        return arm | keys | {"vocabulary": arm["vocabulary"] | keys["vocabulary"]}

    def _teaching(self, model: Pretrained, evidence: Evidence) -> Table | None:
        """A sentence encoder would forget its vectors if it learnt to fill masks, so it teaches itself."""
        if not (self.teacher or model.sentence):
            return None
        keys: Table = {"teacher": self.teacher or self.source}
        retrieval = evidence.retrieval
        if retrieval and (codes := list(filter(retrieval.scores, self.languages))):
            columns = retrieval.parts["dev"]
            rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
            write_csv(path := self.run.path / "translations.csv", list(columns), rows)
            return keys | {
                "parallel": str(path),
                "parallel_source": evidence.pivot,
                "parallel_languages": codes,
            }
        if not self.teacher:
            raise XlmindicError(
                f"{model.name} can teach itself only through translations. Give --parallel, or a --teacher."
            )
        return keys
