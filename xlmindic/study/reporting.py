"""The report stage, and the summaries of the stages before it."""

import importlib.metadata
from collections.abc import Sequence

from upath import UPath

from xlmindic.analysis import training_report
from xlmindic.analysis.comparison import Comparison, compare, write_comparison
from xlmindic.analysis.comparison_report import comparison_sections, table_of_tests, verdict
from xlmindic.analysis.geometry import write_differences, write_geometry
from xlmindic.analysis.geometry_report import geometry_sections
from xlmindic.analysis.geometry_result import Geometry
from xlmindic.analysis.page import Block, Paragraph, Section, write_page
from xlmindic.analysis.score_table import score_table
from xlmindic.analysis.text_report import corpus_table, exposure_table, fertility_blocks, fertility_table
from xlmindic.config.study import Study
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.corpus.shards import TokenCorpus
from xlmindic.data.batches import Exposure, PackedCorpus
from xlmindic.files import fingerprint, write_csv
from xlmindic.readers.scores import Score, write_scores
from xlmindic.study import measuring
from xlmindic.study.folder import OUTPUTS, Record, RunFolder, package_versions
from xlmindic.study.inputs import ArmInputs
from xlmindic.study.stages import Stage
from xlmindic.study.stored import load_tokenizer
from xlmindic.study.text import tokenizer_quality
from xlmindic.tasks.evaluate import dev_score
from xlmindic.train.log import read_log
from xlmindic.train.program import layout_of

_NO_TASKS = "This study has no tasks, so it does not say which arm is better. Add a [tasks.NAME] table."
_COMPARISON_COLUMNS = ["task", "language", "metric", "arm", "baseline", "delta", "p", "p_holm", "rho", "r"]


def summarise(arms: list[ArmInputs], stage: Stage) -> Sequence[Block]:
    if stage == Stage.corpus:
        return _corpus_tables(arms)
    if stage == Stage.tokenizer:
        qualities = {arm.name: tokenizer_quality(arm) for arm in arms}
        return [*_corpus_tables(arms), fertility_table(qualities), exposure_table(_exposures(arms))]
    tables: list[Block] = [training_report.final_losses(_histories(arms))]
    for arm in arms:
        for task in arm.tasks:
            scores = [score for seed in arm.seeds for score in measuring.task_scores(arm, seed, task)]
            dev = dev_score(arm.run.seed(arm.name, 0).task(task.name)) if len(arm.seeds) == 1 else None
            tables.append(score_table(scores, dev))
    return tables


def write_results(arms: list[ArmInputs], until: Stage) -> None:
    """For a study that stops before its report."""
    run, (scores, measured) = arms[0].run, _results(arms)
    _written(run).path.unlink(missing_ok=True)
    write_scores(run.path / "scores.csv", scores)
    if until == Stage.geometry:
        write_geometry(run.path / "geometry.csv", [Geometry.load(folder) for folder in measured])


def _written(run: RunFolder) -> Record:
    return Record(run.path / "_shared" / "report.json", "report")


def _results(arms: list[ArmInputs]) -> tuple[list[Score], list[UPath]]:
    models = [(arm, seed) for arm in arms for seed in arm.seeds]
    scores = [s for arm, seed in models for task in arm.tasks for s in measuring.task_scores(arm, seed, task)]
    return scores, [measuring.geometry_folder(arm, seed) for arm, seed in models if arm.parallel]


def report(study: Study, arms: list[ArmInputs]) -> Sequence[Block]:
    """Writes the outputs, unless they are those of these very results."""
    run, (scores, measured) = arms[0].run, _results(arms)
    comparison = compare(scores, study.baseline) if _compares(scores, study.baseline) else None
    answer = verdict(comparison) if comparison else Section("The answer", [Paragraph(_NO_TASKS, "lead")])
    digests = [
        run.seed(arm.name, seed).finished.read()["weights_digest"] for arm in arms for seed in arm.seeds
    ]
    version, written = importlib.metadata.version("xlmindic"), _written(run)
    results = fingerprint([study, scores, [folder.name for folder in measured], digests, version])
    is_current = written.exists() and written.read()["results"] == results
    if not (is_current and all((run.path / name).exists() for name in OUTPUTS)):
        written.path.unlink(missing_ok=True)
        write_scores(run.path / "scores.csv", scores)
        note = [Paragraph(study.note, "warning")] if study.note else []
        sections = [
            Section(answer.title, [*answer.blocks, *note]),
            *_training_sections(arms),
            *_report_tests(arms, comparison),
            *_report_geometry(run, measured, study.baseline),
            _provenance(arms),
        ]
        write_page(run.path / "report.html", f"Study: {study.name}", sections)
        written.write(results=results)
    tables = [table_of_tests(comparison, arm) for arm in comparison.arms] if comparison else []
    return [*tables, *answer.blocks, Paragraph(f"The report is {run.path / 'report.html'}")]


def _compares(scores: list[Score], baseline: str) -> bool:
    return any(score.arm == baseline for score in scores)


def _report_tests(arms: list[ArmInputs], comparison: Comparison | None) -> list[Section]:
    """Writes comparison.csv."""
    folder = arms[0].run.path
    if comparison is None:
        write_csv(folder / "comparison.csv", _COMPARISON_COLUMNS, [])
        return []
    one_corpus = len({arm.corpus_folder.name for arm in arms}) == 1
    sizes = CleanCorpus.open(arms[0].corpus_folder).sizes() if one_corpus else None
    write_comparison(folder, comparison, sizes)
    return comparison_sections(comparison, sizes)


def _report_geometry(run: RunFolder, measured: list[UPath], baseline: str) -> list[Section]:
    """Writes geometry.csv."""
    geometries = [Geometry.load(folder) for folder in measured]
    write_geometry(run.path / "geometry.csv", geometries)
    if not geometries:
        return []
    base = baseline if any(each.name == baseline for each in geometries) else None
    write_differences(run.path / "geometry_differences.csv", geometries, base)
    return geometry_sections(geometries, base)


def _corpus_tables(arms: list[ArmInputs]) -> list[Block]:
    users: dict[str, list[ArmInputs]] = {}
    for arm in arms:
        users.setdefault(arm.corpus_folder.name, []).append(arm)
    return [
        corpus_table([arm.name for arm in group], CleanCorpus.open(group[0].corpus_folder))
        for group in users.values()
    ]


def _exposures(arms: list[ArmInputs]) -> dict[str, dict[str, Exposure]]:
    exposures = {}
    for arm in arms:
        tokenizer, settings = load_tokenizer(arm.tokenizer_folder), arm.config.pretrain
        layout = layout_of(arm.encoder(tokenizer.vocab_size), settings, tokenizer.special)
        corpus = TokenCorpus.open(arm.shards_folder)
        packed = PackedCorpus(corpus, layout, tokenizer.word_starts(), settings.temperature)
        exposures[arm.name] = packed.exposure(settings.steps * settings.batch_size)
    return exposures


def _histories(arms: list[ArmInputs]) -> list[training_report.History]:
    histories = []
    for arm in arms:
        for seed in arm.seeds:
            folder = arm.run.seed(arm.name, seed)
            languages = folder.finished.read()["languages"]
            entropies = {code: facts["unigram_entropy"] for code, facts in languages.items()}
            histories.append(training_report.History(arm.name, seed, read_log(folder.path), entropies))
    return histories


def _training_sections(arms: list[ArmInputs]) -> list[Section]:
    qualities = {arm.name: tokenizer_quality(arm) for arm in arms}
    text = "the parallel sentences" if arms[0].parallel else "held-out text"
    return [
        Section("Pretraining", training_report.training_blocks(_histories(arms))),
        Section(
            "Text and tokenizers",
            [*fertility_blocks(qualities, text), exposure_table(_exposures(arms)), *_corpus_tables(arms)],
        ),
    ]


def _provenance(arms: list[ArmInputs]) -> Section:
    records = {arm.name: (arm.config, arm.run.seed(arm.name, 0).finished.read()) for arm in arms}
    packages = ", ".join(f"{name} {version}" for name, version in package_versions().items())
    return Section(
        "How it was made",
        [training_report.arms_table(records), Paragraph(f"{packages}. run.json has every setting.", "note")],
    )
