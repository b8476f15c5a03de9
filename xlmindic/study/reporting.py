"""The report stage, and what a study that stops before it has to show."""

import functools
import importlib.metadata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from upath import UPath

from xlmindic.config.study import Study
from xlmindic.core.checksums import file_checksum, fingerprint
from xlmindic.core.files import as_json, is_file, write_csv
from xlmindic.core.groups import group_by
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.geometry.measure import geometry_folder, load_geometry
from xlmindic.geometry.records import write_differences, write_geometry
from xlmindic.geometry.result import Geometry
from xlmindic.pretrain.layout import read_log
from xlmindic.report import comparison as comparison_report
from xlmindic.report import floors as floor_report
from xlmindic.report import training as training_report
from xlmindic.report.cautions import Cautions
from xlmindic.report.errors import QUOTES, error_sections
from xlmindic.report.geometry import geometry_sections
from xlmindic.report.page import Block, Paragraph, Section, Table, remove_figure, write_page
from xlmindic.report.search import search_table
from xlmindic.report.summary import FILES as SUMMARY_FILES
from xlmindic.report.summary import Summary
from xlmindic.report.tables import score_tables, score_warnings
from xlmindic.report.text import corpus_table, exposure_table, fertility_blocks, fertility_table
from xlmindic.report.views import loss_blocks
from xlmindic.stats import comparison as tests
from xlmindic.stats import views
from xlmindic.stats.cautions import UNREAD, Caution
from xlmindic.stats.floors import FloorScore, standings, write_floors
from xlmindic.stats.means import GroupMean, write_means
from xlmindic.stats.scores import Score, write_scores
from xlmindic.store.folder import FLOORS, PAIRS, PREDICTIONS, SEARCH, VIEWS, package_versions
from xlmindic.study import scheme_coverage
from xlmindic.study.arm import ArmInputs
from xlmindic.study.arm_facts import arm_facts
from xlmindic.study.milestone import Milestone
from xlmindic.study.predictions import predictions, write_predictions
from xlmindic.study.pretraining import exposure, lost_weights
from xlmindic.study.scores import Results
from xlmindic.study.teaching import teacher_warnings
from xlmindic.study.text import cleaned_text
from xlmindic.study.tokenizer_warnings import reading_warnings
from xlmindic.tasks.evaluate import dev_score
from xlmindic.tasks.search import Search, write_searches
from xlmindic.tasks.store import latest_search
from xlmindic.tokenizer import fertility
from xlmindic.tokenizer.fertility import TokenizerQuality

if TYPE_CHECKING:
    import pandas as pd

NO_TASKS = "This study has no test scores, so it cannot say which arm is better. Add a [tasks.NAME] table."
_NO_FLOORS = 'No task has an n-gram floor. Add a [tasks.NAME] table, or "ngrams" to floors.'
_OF_SCHEME, _OF_SEARCH = "The scheme may not do what was meant", "A wider search on dev might do better"
_FERTILITY_LINES = 2000
_EDITION = 6  # raise it when the outputs are corrected, so that finished runs write theirs again


@dataclass(frozen=True)
class _Part:
    """The arms that are compared with one baseline: all of them, or those of one size in a sweep."""

    folder: UPath
    baseline: str
    arms: list[ArmInputs]
    scores: list[Score]
    floors: list[FloorScore]
    findings: comparison_report.Findings | None
    checks: list[scheme_coverage.SchemeCheck]

    @functools.cached_property
    def losses(self) -> list[views.Loss]:
        return Results(self.arms).losses(self.scores, self.floors, self.baseline)

    @property
    def means(self) -> list[GroupMean]:
        return self.findings.means if self.findings else []

    @functools.cached_property
    def geometries(self) -> list[Geometry]:
        return _geometries(self.arms)

    @functools.cached_property
    def unlearnt(self) -> list[Paragraph]:
        return training_report.entropy_warnings(_histories(self.arms))

    @property
    def for_terminal(self) -> Sequence[Block]:
        if not self.findings:
            return [*self.unlearnt, Paragraph(NO_TASKS, "lead")]
        return [*loss_blocks(self.losses), *self.findings.for_terminal(self.unlearnt)]

    @functools.cached_property
    def summary(self) -> Summary | None:
        if not self.findings:
            return None
        facts = {arm.name: arm_facts(arm, self.geometries) for arm in self.arms}
        return self.findings.summary(facts, [*self.unlearnt, *self.warnings])

    @property
    def first_screen(self) -> list[Block]:
        if self.findings and self.summary:
            return self.findings.first_screen(self.summary)
        cautions = Cautions([*self.unlearnt, *self.warnings], [arm.name for arm in self.arms])
        return [*cautions.folds(True), Paragraph(NO_TASKS, "lead"), *cautions.folds(False)]

    @functools.cached_property
    def warnings(self) -> list[Paragraph]:
        """For the page alone: the terminal had them before training."""
        found: list[tuple[str, str, Iterable[str]]] = [
            (_OF_SCHEME, check.arm.name, check.warnings) for check in self.checks
        ]
        for arm in self.arms:
            found += [
                (UNREAD, arm.name, reading_warnings(arm)),
                ("A model was saved without its pooler", arm.name, lost_weights(arm)),
                (
                    "Distillation has a gap, or flatters",
                    arm.name,
                    [*teacher_warnings(arm), *_measured_on_lessons(arm)],
                ),
            ]
        found += [
            (_OF_SEARCH, arm, search.warnings(arm, task)) for arm, task, _, search in _searches(self.arms)
        ]
        return [
            Paragraph(Caution(text, subject, [arm]), "warning")
            for subject, arm, texts in found
            for text in texts
        ]

    @functools.cached_property
    def corpus_sizes(self) -> dict[str, int] | None:
        """Only where the arms' one corpus is all that their models have read."""
        if len({arm.corpus_folder.name for arm in self.arms}) > 1 or any(
            arm.start or arm.config.distil for arm in self.arms
        ):
            return None
        return CleanCorpus.open(self.arms[0].corpus_folder).sizes()


def _measured_on_lessons(arm: ArmInputs) -> list[str]:
    if not (arm.parallel and arm.translations):
        return []
    taught, measured = (
        {text for own in each.sentences.values() for text in own} for each in (arm.translations, arm.parallel)
    )
    return [
        f"{len(taught & measured):,} of the {len(measured):,} sentences of the geometry are in "
        f"distil.parallel, so it flatters {arm.name}. Measure it on others."
    ] * bool(taught & measured)


def summarise(arms: list[ArmInputs], until: Milestone) -> Sequence[Block]:
    if until == Milestone.floors:
        floors = Results(arms).floors(only="ngrams")
        return [floor_report.ngram_table(floors) if floors else Paragraph(_NO_FLOORS)]
    if until == Milestone.corpus:
        return _corpus_tables(arms)
    if until == Milestone.tokenizer:
        qualities = _qualities(arms)
        return [
            *_corpus_tables(arms),
            *([fertility_table(qualities)] if qualities else []),
            *_exposure_tables(arms),
        ]
    histories, results = _histories(arms), Results(arms)
    tables: list[Block] = [training_report.final_losses(histories)] * any(
        arm.config.mlm_steps for arm in arms
    )
    tables += training_report.distillation_tables(histories)
    for arm in arms:
        floors = results.floors([arm])
        for task in arm.tasks:
            dev = dev_score(arm.folders[0].task(task.name)) if len(arm.seeds) == 1 else None
            scores = results.scores([arm], task)
            tables += score_tables(scores, dev, floors)
            tables += [*loss_blocks(results.losses(scores, floors)), *score_warnings(scores)]
    return tables


def write_results(arms: list[ArmInputs], until: Milestone) -> None:
    """For a study that stops before its report."""
    run, results = arms[0].run, Results(arms)
    run.reported.undo()
    floors = results.floors(only="ngrams" if until == Milestone.floors else None)
    write_floors(run.path / FLOORS, floors)
    if "scores.csv" in until.outputs:
        write_scores(run.path / "scores.csv", scores := results.scores())
        views.write_losses(run.path / VIEWS, results.losses(scores, floors))
        write_searches(run.path / SEARCH, _search_rows(arms))
    if "geometry.csv" in until.outputs:
        write_geometry(run.path / "geometry.csv", _geometries(arms))


def report(study: Study, arms: list[ArmInputs]) -> Sequence[Block]:
    """Writes the outputs, unless they are those of these very results."""
    run, parts = arms[0].run, _parts(study, arms)
    digests = [folder.finished.read()["weights_digest"] for arm in arms for folder in arm.folders]
    inputs, results = (
        _inputs(arms),
        [(part.scores, part.floors, part.warnings, _search_rows(part.arms)) for part in parts],
    )
    content = fingerprint(
        [as_json(study), results, inputs, digests, _EDITION, importlib.metadata.version("xlmindic")]
    )
    if not run.reported.is_whole(results=content):
        run.reported.undo()
        written = [path for part in parts for path in _write_part(study, part)]
        written += _write_sweep(study, parts, arms) if study.sizes else []
        checksums = {
            str(path.relative_to(run.path)): file_checksum(path) for path in written if is_file(path)
        }
        run.reported.write(results=content, inputs=inputs, checksums=checksums)
    elif not run.reported.is_done(superseded=None):
        run.reported.write(results=content, inputs=inputs, checksums=run.reported.read()["checksums"])
    blocks = [block for part in parts for block in part.for_terminal]
    return [*blocks, Paragraph(f"The report is {run.path / 'report.html'}")]


def supersede_report(study: Study, arms: list[ArmInputs]) -> None:
    """Tells `status` that the report is of other settings or data. Call it before run.json is rewritten."""
    run = arms[0].run
    if not (run.reported.is_done() and run.record.is_done()):
        return
    record = run.reported.read()
    then, now = record["inputs"], _inputs(arms)
    if not run.record.is_done(study=study) or any(then[key] != now[key] for key in then.keys() & now.keys()):
        run.reported.update(superseded=True)


def _inputs(arms: list[ArmInputs]) -> dict[str, str]:
    """A job that stops early, or does one arm, has read only some of them."""
    found: dict[str, object] = {
        f"{arm.name}/text": arm.training_inputs for arm in arms if arm.sources or not arm.config.has_corpus
    }
    found |= {f"{arm.name}/tasks/{task.name}": task.data for arm in arms for task in arm.tasks}
    prints = {key: fingerprint(value) for key, value in found.items()}
    for readers in group_by((arm for arm in arms if arm.parallel), lambda arm: id(arm.parallel)).values():
        prints |= dict.fromkeys((f"{arm.name}/parallel" for arm in readers), fingerprint(readers[0].parallel))
    return prints


def _parts(study: Study, arms: list[ArmInputs]) -> list[_Part]:
    """The tests of all a sweep's sizes are corrected together."""
    path, results = arms[0].run.path, Results(arms)
    places = [
        (path / "sizes" / name, size.baseline, [arm for arm in arms if arm.name in size.arms])
        for name, size in study.sizes.items()
    ] or [(path, study.baseline, arms)]
    scores = {baseline: results.scores(own) for _, baseline, own in places}
    tested = [(own, baseline) for baseline, own in scores.items() if any(s.arm == baseline for s in own)]
    floors = {baseline: results.floors(own) for _, baseline, own in places}
    findings = {
        name: comparison_report.Findings(each, study.language_groups, standings(scores[name], floors[name]))
        for each in tests.compare_together(tested)
        for name in [each.baseline]
    }
    return [
        _Part(
            folder,
            baseline,
            own,
            scores[baseline],
            floors[baseline],
            findings.get(baseline),
            scheme_coverage.check_schemes(study, own),
        )
        for folder, baseline, own in places
    ]


def _note(study: Study) -> list[Block]:
    return [Paragraph(study.note, "note")] if study.note else []


def _write_part(study: Study, part: _Part) -> list[UPath]:
    """Returns the files that it may have written."""
    folder, findings, geometries = part.folder, part.findings, part.geometries
    write_scores(folder / "scores.csv", part.scores)
    write_floors(folder / FLOORS, part.floors)
    views.write_losses(folder / VIEWS, part.losses)
    remove_figure(folder, floor_report.FIGURE)  # this page may have none
    write_geometry(folder / "geometry.csv", geometries)
    write_predictions(folder / PREDICTIONS, predicted := predictions(part.arms))
    errors = _error_sections(study, part, predicted)
    is_quoting = any(
        isinstance(block, Table) and block.style == "prose" for each in errors for block in each.blocks
    )
    notes = [*_note(study), *[Paragraph(QUOTES, "note")] * is_quoting]
    sections = [Section("The answer", [*part.first_screen, *notes])]
    sections += [Section("Romanised text", loss_blocks(part.losses))] if part.losses else []
    sections += (
        [*errors, *findings.details(), *floor_report.floor_sections(findings.standings)] if findings else []
    )
    write_searches(folder / SEARCH, tried := _search_rows(part.arms))
    sections += [Section("The search on dev", [search_table(tried)])] if tried else []
    sections += _training_sections(part.arms, part.checks)
    if findings and part.summary:
        comparison_report.write_comparison_tables(folder, findings, part.summary, part.corpus_sizes)
        sections += comparison_report.comparison_sections(findings.comparison, part.corpus_sizes)
    else:
        write_means(folder / "means.csv", [])
        write_means(folder / PAIRS, [])
        for name in SUMMARY_FILES:
            (folder / name).unlink(missing_ok=True)
        write_csv(folder / "comparison.csv", tests.COLUMNS, [])
    if geometries:
        base = part.baseline if any(each.name == part.baseline for each in geometries) else None
        write_differences(folder / "geometry_differences.csv", geometries, base)
        sections += geometry_sections(geometries, base)
    sections.append(_provenance(part.arms))
    drawn = write_page(folder / "report.html", f"Study: {study.name}", sections, [a.name for a in part.arms])
    tables = [*folder.glob("tables/table?.*"), *(folder / name for name in SUMMARY_FILES)]
    return [*drawn, *_outputs(folder), folder / "geometry_differences.csv", *tables]


def _error_sections(study: Study, part: _Part, predicted: "pd.DataFrame") -> list[Section]:
    arms = {arm.name: arm for arm in part.arms}
    by_word = {
        name: task.kind.reads_in_windows
        for task in (task for arm in part.arms for task in arm.tasks if task.kind.has_labels)
        for name in (task.name, *(view.title for view in task.views.values()))
    }

    def pieces(arm: str, text: str) -> list[str]:
        tokenizer = arms[arm].model_tokenizer
        return [tokenizer.pieces[number] for number in tokenizer.encode([text])[0]]

    tasks = part.findings.tasks if part.findings else []
    return error_sections(predicted, tasks, part.baseline, by_word, pieces if study.quote_examples else None)


def _outputs(folder: UPath) -> list[UPath]:
    return [folder / name for name in Milestone.report.outputs]


def _write_sweep(study: Study, parts: list[_Part], arms: list[ArmInputs]) -> list[UPath]:
    """The run's own outputs gather those of its sizes."""
    run = arms[0].run
    write_scores(run.path / "scores.csv", [score for part in parts for score in part.scores])
    write_floors(run.path / FLOORS, [score for part in parts for score in part.floors])
    write_searches(run.path / SEARCH, _search_rows(arms))
    views.write_losses(run.path / VIEWS, [loss for part in parts for loss in part.losses])
    rows = [row for p in parts if p.findings for row in tests.records(p.findings.comparison, p.corpus_sizes)]
    write_csv(run.path / "comparison.csv", tests.COLUMNS, rows)
    write_means(run.path / "means.csv", [mean for part in parts for mean in part.means])
    write_means(run.path / PAIRS, [pair for part in parts if part.findings for pair in part.findings.pairs])
    write_predictions(run.path / PREDICTIONS, predictions(arms))
    geometries, order = [each for part in parts for each in part.geometries], list(study.arms)
    write_geometry(run.path / "geometry.csv", sorted(geometries, key=lambda each: order.index(each.name)))
    sizes, answers = [], []
    for (name, size), part in zip(study.sizes.items(), parts, strict=True):
        parameters = run.seed(size.baseline, 0).finished.read()["parameters"]
        sizes.append(comparison_report.SizeResult(name, parameters, size.arms, part.means))
        where = Paragraph(f"The evidence is in sizes/{name}/report.html.", "note")
        answers.append(Section(f"The answer at the size {name}", [*part.first_screen, where]))
    sweep = [comparison_report.sweep_section(sizes)] if any(part.means for part in parts) else []
    made = _provenance(arms)
    sections = [*sweep, *answers, Section(made.title, [*_note(study), *made.blocks])]
    names = [sizes[0].arms[arm.name] for arm in parts[0].arms]  # as on the page of each size
    drawn = write_page(run.path / "report.html", f"Study: {study.name}", sections, names)
    return [*drawn, *_outputs(run.path)]


def _training_sections(arms: list[ArmInputs], checks: list[scheme_coverage.SchemeCheck]) -> list[Section]:
    text = "the parallel sentences" if arms[0].parallel else "held-out text"
    blocks: list[Block] = [*fertility_blocks(qualities, text)] if (qualities := _qualities(arms)) else []
    blocks += [*_exposure_tables(arms), *_corpus_tables(arms), *scheme_coverage.conversion_tables(checks)]
    training = training_report.training_blocks(_histories(arms))
    return [Section("Pretraining", training), *[Section("Text and tokenizers", blocks)] * bool(blocks)]


def _qualities(arms: list[ArmInputs]) -> dict[str, TokenizerQuality]:
    return {arm.name: _quality(arm) for arm in arms if arm.parallel or arm.sources}


def _quality(arm: ArmInputs) -> TokenizerQuality:
    """On the study's parallel sentences, or else on held-out text."""
    if arm.parallel:
        return fertility.measure(arm.tokenizer, arm.parallel.sentences)
    clean = cleaned_text(arm)
    lines = {code: clean.held_out_lines(code, _FERTILITY_LINES) for code in clean.languages}
    return fertility.measure(arm.tokenizer, lines)


def _provenance(arms: list[ArmInputs]) -> Section:
    records = {arm.name: (arm.config, arm.folders[0].finished.read()) for arm in arms}
    packages = ", ".join(f"{name} {version}" for name, version in package_versions().items())
    note = Paragraph(f"{packages}. run.json and _shared/defaults.json have every setting.", "note")
    return Section("How it was made", [training_report.arms_table(records), note])


def _searches(arms: Sequence[ArmInputs]) -> list[tuple[str, str, int, Search]]:
    """Each with its arm, task and pretraining seed."""
    return [
        (arm.name, task.name, seed, search)
        for arm in arms
        for task in arm.tasks
        for seed in arm.seeds
        if task.config.grid and (search := latest_search(arm.folders[seed].task(task.name)))
    ]


def _search_rows(arms: Sequence[ArmInputs]) -> list[dict[str, Any]]:
    return [row for arm, task, seed, search in _searches(arms) for row in search.rows(arm, task, seed)]


def _geometries(arms: Sequence[ArmInputs]) -> list[Geometry]:
    found = []
    for arm in arms:
        if arm.parallel and (config := arm.config.geometry):
            for seed, model in enumerate(map(arm.model, arm.seeds)):
                folder = geometry_folder(arm.folders[seed].geometry, model.identity, arm.parallel, config)
                found.append(load_geometry(folder, config, model.name, seed, model.training_sizes))
    return found


def _corpus_tables(arms: list[ArmInputs]) -> list[Block]:
    users = group_by((arm for arm in arms if arm.sources), lambda arm: arm.corpus_folder.name)
    return [
        corpus_table([arm.name for arm in group], CleanCorpus.open(group[0].corpus_folder))
        for group in users.values()
    ]


def _exposure_tables(arms: list[ArmInputs]) -> list[Block]:
    exposures = {
        arm.name: exposure(arm)
        for arm in arms
        if arm.sources and (arm.config.mlm_steps or not arm.config.steps)
    }
    return [exposure_table(exposures)] if exposures else []


def _histories(arms: list[ArmInputs]) -> list[training_report.History]:
    found = []
    for arm in arms:
        for seed, folder in enumerate(arm.folders):
            languages = folder.finished.read()["languages"]
            entropies = {code: facts["unigram_entropy"] for code, facts in languages.items()}
            log, steps = read_log(folder.path, arm.config.steps), arm.config.mlm_steps
            masked = [record for record in log if record["step"] <= steps]
            last = log[-1].get("held_out", {}) if log and log[-1]["step"] == arm.config.steps > steps else {}
            cosines = {code: own["cosine"] for code, own in last.items()}
            found.append(training_report.History(arm.name, seed, masked, entropies, steps, cosines))
    return found
