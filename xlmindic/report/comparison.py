"""What a comparison shows: as sections of a report, as files and for the terminal."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from xlmindic.config.study import ALL_LANGUAGES
from xlmindic.core.files import AnyPath, as_path, write_csv
from xlmindic.core.groups import group_by
from xlmindic.report import answer, tables
from xlmindic.report import comparison_figures as figures
from xlmindic.report.answer import places, worst_loss
from xlmindic.report.cautions import Cautions
from xlmindic.report.comparison_figures import by_task
from xlmindic.report.floors import floor_warnings
from xlmindic.report.page import Block, Figure, Paragraph, Section, Table, remove_figure, write_page
from xlmindic.report.paper_tables import write_paper_tables
from xlmindic.report.summary import ArmFacts, Summary
from xlmindic.report.tables import CELLS, NOTHING, count, gain, gain_span, mean_and_sd, p_value, points, units
from xlmindic.report.terminal import shortened
from xlmindic.stats.cautions import UNEQUAL, Caution
from xlmindic.stats.comparison import COLUMNS, Comparison, pairwise, records
from xlmindic.stats.contrast import Contrast
from xlmindic.stats.corpus_sizes import LEAST_RANGE, best_resourced, sizes_differ
from xlmindic.stats.floors import Standing
from xlmindic.stats.means import GroupMean, write_means
from xlmindic.stats.significance import rank_correlation
from xlmindic.stats.summary import TaskSummary, summarise

_MARKS = "Bars are 95% intervals, each taken alone. A mark is hollow unless it was tested and is significant."
_PAIRS = (
    "A pair without the baseline is corrected for the number of all pairs. For single languages, or past "
    "twelve arms, give scores.csv to xlmindic compare with another --baseline."
)
_GAIN_FIGURE = "gain_by_corpus_size"
_MOST_LISTED = 12  # languages in a cell

CorpusSizes = Mapping[str, float] | None


@dataclasses.dataclass(frozen=True)
class Findings:
    """A comparison, and what the report and the terminal both say of it."""

    comparison: Comparison
    groups: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # of languages
    standings: Sequence[Standing] = ()

    @functools.cached_property
    def means(self) -> list[GroupMean]:
        return self.comparison.group_means(self.groups)

    @functools.cached_property
    def pairs(self) -> list[GroupMean]:
        return pairwise(self.comparison)

    @functools.cached_property
    def tasks(self) -> list[TaskSummary]:
        return summarise(self.comparison.cells, self.standings)

    @functools.cached_property
    def answer(self) -> Paragraph:
        return answer.answer(self.comparison, self.tasks, self.pairs)

    @functools.cached_property
    def warnings(self) -> list[Paragraph]:
        uneven = list(dict.fromkeys(mean.contrast.task for mean in self.means if not mean.is_by_run))
        text = "some runs lack a language, so the mean is of each language's mean, and its interval is wider."
        own = (Paragraph(Caution(f"On {task} {text}", UNEQUAL), "warning") for task in uneven)
        return [*floor_warnings(self.standings), *answer.warnings(self.comparison), *own]

    def for_terminal(self, warnings: Sequence[Block] = ()) -> list[Block]:
        """The answer comes last, where it does not scroll away."""
        tests = [
            shortened(_tests_table(self.comparison, arm), "comparison.csv") for arm in self.comparison.arms
        ]
        means = [shortened(_means_table(self.means), "means.csv")] if self.means else []
        return [*tests, *means, *answer.details(self.comparison), *warnings, *self.warnings, self.answer]

    def summary(self, facts: Mapping[str, ArmFacts], warnings: Sequence[Paragraph] = ()) -> Summary:
        cautions = Cautions([*warnings, *self.warnings], {a.arm for task in self.tasks for a in task.arms})
        return Summary(self.tasks, self.comparison, facts, cautions)

    def first_screen(self, summary: Summary) -> list[Block]:
        before, after = (summary.cautions.folds(overturning) for overturning in (True, False))
        return [*before, self.answer, summary.first_screen(), *after]

    def details(self, notes: Sequence[str] = ()) -> list[Section]:
        blocks = [*answer.details(self.comparison), *(Paragraph(text, "note") for text in notes)]
        sections = [Section("Single languages, and the method", blocks)] * bool(blocks)
        if len(self.comparison.arms) > 1:
            sections.append(Section("Any two arms", [_pairs_table(self.pairs), Paragraph(_PAIRS, "note")]))
        return [*sections, *means_sections(self.means)]


def write_comparison(
    out: AnyPath, findings: Findings, sizes: CorpusSizes = None, accounts: Sequence[str] = ()
) -> None:
    """The comparison's tables, and a report of it alone. `accounts` say how its files were read."""
    comparison, summary = findings.comparison, findings.summary({})
    write_comparison_tables(out, findings, summary, sizes)
    sections = [Section("The answer", findings.first_screen(summary)), *findings.details(accounts)]
    sections += comparison_sections(comparison, sizes)
    arms = [comparison.baseline, *comparison.arms]
    write_page(as_path(out) / "report.html", f"Comparison with {comparison.baseline}", sections, arms)


def write_comparison_tables(
    out: AnyPath, findings: Findings, summary: Summary, sizes: CorpusSizes = None
) -> None:
    """comparison.csv, means.csv, pairs.csv, and those under tables/."""
    out, comparison = as_path(out), findings.comparison
    write_csv(out / "comparison.csv", COLUMNS, records(comparison, sizes))
    write_means(out / "means.csv", findings.means)
    write_means(out / "pairs.csv", findings.pairs)
    summary.write(out)
    write_paper_tables(out / "tables", comparison, findings.standings)
    remove_figure(out, _GAIN_FIGURE)  # the next page may have none


def _pairs_table(pairs: Sequence[GroupMean]) -> Table:
    rows = [
        [
            row.task,
            row.metric,
            row.arm,
            pair.baseline,
            gain(row),
            gain_span(row) or NOTHING,
            p_value(row.p_holm),
            row.outcome,
        ]
        for own in group_by(pairs, lambda pair: pair.contrast.task).values()
        for pair, row in ((pair, pair.contrast) for pair in own)
    ]
    columns = ["task", "metric", "arm", "against", "δ", "interval", "p (Holm)", "outcome"]
    return Table(
        f"Every two arms, on the mean over languages, {units(p.contrast for p in pairs)}", columns, rows
    )


def comparison_sections(comparison: Comparison, corpus_sizes: CorpusSizes = None) -> list[Section]:
    rows = [row for row in comparison.rows if row.headline]
    if not rows:
        return []
    method = "exact" if comparison.method == "exact" else "asymptotic, with tie and continuity corrections"
    caption = f"The difference δ on each task. {_MARKS}{figures.forest_limits(rows)}"
    of_scores = f"Each arm's mean score, with a dot for each of its seeds.{figures.scores_limits(rows)}"
    blocks: list[Block] = [
        Figure("scores", of_scores, partial(figures.scores_plot, rows, comparison.baseline)),
        Figure("forest", caption, partial(figures.forest_plot, rows, comparison.baseline)),
        Paragraph(
            "The outcome is decided by p (Holm), which is of the test that goes with the interval. The other "
            f"p is the paper's, and decides nothing: Mann-Whitney U over the runs, two-sided, {method}. ρ is "
            "how often a run of the arm scores above a run of the baseline, and r = |z| / √n.",
            "note",
        ),
        *(_tests_table(comparison, arm) for arm in comparison.arms),
    ]
    if any(row.first.examples for row in rows):
        blocks.append(_test_sets(rows, comparison.baseline))
    sections = [Section("The tests", blocks)]
    sizes = {code: size for code, size in (corpus_sizes or {}).items() if size > 0}
    if len({row.language for row in rows} & sizes.keys()) > 1:
        sections.append(Section("Gain and corpus size", [*_gain_blocks(rows, comparison.baseline, sizes)]))
    return sections


def _tests_table(comparison: Comparison, arm: str) -> Table:
    rows, baseline = [row for row in comparison.rows if row.arm == arm], comparison.baseline
    columns = ["task", "language", "metric", "n", baseline, arm, *CELLS, "outcome"]
    body = list(map(_test_row, rows))
    unknown = [(row.of_baseline.first.unknown, row.first.unknown) for row in rows]
    if any(share is not None for pair in unknown for share in pair):
        columns.append("unknown tokens")
        for cells, pair in zip(body, unknown, strict=True):
            cells.append(" v ".join(map(tables.percent, pair)))
    if any(row.of_arm.published is not None for row in rows):
        columns.append("whole split")
        for cells, row in zip(body, rows, strict=True):
            cells.append(" v ".join(map(tables.whole_split, (row.of_baseline, row.of_arm))))
    return Table(f"{arm} against {baseline}: mean ± standard deviation, {units(rows)}", columns, body)


def _test_row(row: Contrast) -> list[str]:
    scores = ["{1} v {0}".format(*row.sizes), mean_and_sd(row.of_baseline), mean_and_sd(row.of_arm)]
    outcome = row.outcome if row.headline else "second metric"
    return [row.task, row.language, row.metric, *scores, *(cell(row) for cell in CELLS.values()), outcome]


def _test_sets(rows: Sequence[Contrast], baseline: str) -> Table:
    body = []
    for row in rows:
        ours, theirs = row.first, row.of_baseline.first
        cells = [row.task, row.language, row.arm, ours.protocol or NOTHING, points(ours.chance, row.metric)]
        scored = ours.examples if ours.unseen_examples is None else ours.unseen_examples
        seen = (scored, ours.overlap, ours.corpus_overlap, theirs.corpus_overlap)
        body.append([*cells, *map(count, (ours.examples, *seen, ours.truncated, theirs.truncated))])
    columns = ["task", "language", "arm", "protocol", "majority or chance", "examples", "scored"]
    columns += [
        "also in training",
        "also in pretraining",
        f"in that of {baseline}",
        "truncated",
        f"truncated in {baseline}",
    ]
    return Table("The test sets. A dash is a count that is not known", columns, body, folded=len(body) > 20)


def _gain_blocks(rows: Sequence[Contrast], baseline: str, sizes: Mapping[str, float]) -> Iterator[Block]:
    def varies(group: Sequence[Contrast]) -> bool:
        return sizes_differ([sizes[row.language] for row in group])

    sized = by_task([row for row in rows if row.language in sizes]).values()
    if not (rows := [row for group in filter(varies, sized) for row in group]):
        yield Paragraph(
            f"Within each task, no language has {LEAST_RANGE} times the text of another, "
            "so these results say nothing about corpus size."
        )
        return
    caption = f"δ against the size of each language's pretraining corpus. {_MARKS}{figures.limits(rows)}"
    yield Figure(_GAIN_FIGURE, caption, partial(figures.gain_plot, rows, baseline, sizes))
    trends = []
    for arm, own in group_by(rows, lambda row: row.arm).items():
        best = best_resourced({row.language: sizes[row.language] for row in own})
        if large := [row for row in own if row.language in best]:
            yield Paragraph(
                f"Does {arm} harm the best-resourced languages ({places(large)})? {worst_loss(large)}"
            )
        for task, group in by_task(own).items():
            gains = [row.sign * row.delta for row in group]
            if varies(group) and (trend := rank_correlation([sizes[row.language] for row in group], gains)):
                trends.append([task, arm, str(len(group)), f"{trend[0]:+z.2f}", p_value(trend[1])])
    if trends:
        caption = (
            "Spearman's correlation of gain with size (p uncorrected). Below 0, small languages gain more."
        )
        yield Table(caption, ["task", "arm", "languages", "correlation", "p"], trends)


def means_sections(means: Sequence[GroupMean]) -> list[Section]:
    if not means:
        return []
    rows = [mean.contrast for mean in means]
    caption = f"δ of the mean over each group of languages. {_MARKS}{figures.forest_limits(rows)}"
    forest = Figure("means", caption, partial(figures.forest_plot, rows, means[0].baseline))
    return [Section("Means over languages", [forest, _means_table(means)])]


def _means_table(means: Sequence[GroupMean]) -> Table:
    rows = []
    for mean in means:
        row, codes = mean.contrast, mean.languages
        members = " ".join(codes) if len(codes) <= _MOST_LISTED else f"{len(codes)} languages"
        cells = [row.task, f"{row.language} ({members})", row.metric, row.arm]
        cells += [mean_and_sd(row.of_baseline), mean_and_sd(row.of_arm), gain(row)]
        rows.append([*cells, gain_span(row) or NOTHING, p_value(row.p_holm), row.outcome])
    columns = ["task", "languages", "metric", "arm", "baseline's score", "score", "δ", "interval"]
    columns += ["p (Holm)", "outcome"]
    unit = units(mean.contrast for mean in means)
    return Table(f"Means over languages, {unit}, with δ and its 95% interval", columns, rows)


@dataclasses.dataclass(frozen=True)
class SizeResult:
    name: str
    parameters: int  # of the baseline
    arms: Mapping[str, str]  # each arm's name at this size, and its name in the study file
    means: Sequence[GroupMean]


def sweep_section(sizes: Sequence[SizeResult]) -> Section:
    def overall(size: SizeResult) -> list[Contrast]:
        rows = (mean.contrast for mean in size.means if mean.contrast.language == ALL_LANGUAGES)
        return [dataclasses.replace(row, arm=size.arms[row.arm]) for row in rows]

    curves = [(size.name, size.parameters, overall(size)) for size in sizes]
    caption = f"δ of the mean over all languages, from the baseline of the same size. {_MARKS}"
    caption += figures.limits([row for *_, rows in curves for row in rows])
    plot = Figure("effect_by_size", caption, partial(figures.size_plot, curves))
    return Section("Effect and model size", [plot, _means_table([m for size in sizes for m in size.means])])
