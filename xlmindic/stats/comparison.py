"""Every arm against the baseline: the mean over languages first, and all corrected for their number."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xlmindic.config.study import ALL_LANGUAGES
from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.groups import group_by
from xlmindic.stats.cautions import Cells, cautions
from xlmindic.stats.contrast import SEEDS, Contrast, contrast, outcome_of
from xlmindic.stats.means import GroupMean, group_mean
from xlmindic.stats.scores import Score
from xlmindic.stats.significance import ALPHA, Method, effect_size, holm_with_gates

# A second view of the same predictions is not a second finding.
_HEADLINE_OF = {"token_macro_f1": "entity_f1", "accuracy_normalised": "accuracy", "exact_match": "f1"}
MOST_PAIRED = 12  # arms beside the baseline. The time grows as their square
COLUMNS = """task language metric arm baseline delta p p_holm rho r effect_size delta_low delta_high outcome
mean sd n baseline_mean baseline_sd baseline_n unit method headline protocol chance examples overlap
truncated baseline_truncated corpus_size better unknown baseline_unknown corpus_overlap
baseline_corpus_overlap p_delta counts_examples unseen_examples published_mean
baseline_published_mean""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Comparison:
    baseline: str
    method: Method
    rows: tuple[Contrast, ...]
    means: tuple[GroupMean, ...]  # over all languages, for each arm, task and headline metric
    notes: tuple[str, ...]
    cells: Cells = dataclasses.field(default_factory=dict)  # every arm's test scores

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(row.arm for row in self.rows))

    def group_means(self, groups: Mapping[str, Sequence[str]]) -> list[GroupMean]:
        """Each of `means`, and after it those of these groups, which are not tested."""
        found = []
        for mean, rows in zip(self.means, _by_task(self.rows), strict=True):
            chosen = {name: [row for row in rows if row.language in own] for name, own in groups.items()}
            found += [mean, *(group_mean(own, name) for name, own in chosen.items() if own)]
        return found


def compare(scores: Sequence[Score], baseline: str, method: Method = "asymptotic") -> Comparison:
    return compare_together([(scores, baseline)], method)[0]


def compare_together(
    parts: Iterable[tuple[Sequence[Score], str]], method: Method = "asymptotic"
) -> list[Comparison]:
    """Each part's scores against its own baseline, with all their tests in one correction."""
    untested = [_untested(scores, baseline, method) for scores, baseline in parts]
    families = [
        _family(*pair) for each in untested for pair in zip(each.means, _by_task(each.rows), strict=True)
    ]
    families = list(filter(None, families))
    adjusted = holm_with_gates([[row.p_delta or 0 for row in family] for family in families])
    p_holm = {
        id(row): p
        for family, own in zip(families, adjusted, strict=True)
        for row, p in zip(family, own if own[0] < ALPHA else own[:1], strict=False)
    }
    return [_with_outcomes(each, p_holm) for each in untested]


def pairwise(comparison: Comparison) -> list[GroupMean]:
    """The mean over languages between every two arms. Those with the baseline are the comparison's own.

    The others are corrected for the number of all pairs, so they ask for more evidence.
    """
    others, cells = comparison.arms[:MOST_PAIRED], comparison.cells
    means = [
        group_mean(own, ALL_LANGUAGES)
        for first, second in itertools.combinations(others, 2)
        for own in _by_task(_contrasts(cells, second, first, comparison.method))
    ]
    tested = [each.contrast for each in (*comparison.means, *means) if each.contrast.p_delta is not None]
    adjusted = holm_with_gates([[row.p_delta or 0] for row in tested])
    p_holm = {id(row): p for row, [p] in zip(tested, adjusted, strict=True)}
    decided = (dataclasses.replace(each, contrast=_decided(each.contrast, p_holm)) for each in means)
    return [*comparison.means, *decided]


def _decided(row: Contrast, p_holm: Mapping[int, float]) -> Contrast:
    if (p := p_holm.get(id(row))) is None:
        return row
    return dataclasses.replace(row, p_holm=p, outcome=outcome_of(p, row.sign * row.delta, row.is_of_arms))


def _untested(scores: Sequence[Score], baseline: str, method: Method) -> Comparison:
    arms = {arm.casefold(): arm for arm in dict.fromkeys(score.arm for score in scores)}
    if baseline.casefold() not in arms:
        raise XlmindicError(f"no score is of the arm '{baseline}'. {suggest(baseline, arms.values())}")
    baseline = baseline if baseline in arms.values() else arms[baseline.casefold()]
    tested = _test_scores(scores)
    cells, others = _cells(tested), dict.fromkeys(score.arm for score in tested if score.arm != baseline)
    rows = [row for arm in others for row in _contrasts(cells, arm, baseline, method)]
    notes = [*cautions(cells, baseline), *_about_ties(rows, method)]
    if len(tested) < len(scores):
        notes.append(f"{len(scores) - len(tested):,} scores are not of the test split, and are left out.")
    means = tuple(group_mean(own, ALL_LANGUAGES) for own in _by_task(rows))
    return Comparison(baseline, method, tuple(rows), means, tuple(dict.fromkeys(notes)), cells)


def _by_task(rows: Iterable[Contrast]) -> Iterable[list[Contrast]]:
    return group_by(
        (row for row in rows if row.headline), lambda row: (row.arm, row.task, row.metric)
    ).values()


def _family(mean: GroupMean, rows: Sequence[Contrast]) -> list[Contrast]:
    """The mean's test, and then its languages'. Those of a lone language are one test."""
    if mean.contrast.p_delta is None:
        return []
    languages = [row for row in rows if row.p_delta is not None]
    return [mean.contrast, *languages] if len(languages) > 1 else [mean.contrast]


def _with_outcomes(comparison: Comparison, p_holm: Mapping[int, float]) -> Comparison:
    """`p_holm` goes by the `id` of each contrast that was tested."""
    tested = dict(p_holm)
    for mean, rows in zip(comparison.means, _by_task(comparison.rows), strict=True):
        if len(mean.languages) == 1 and id(mean.contrast) in tested:
            tested |= {id(row): tested[id(mean.contrast)] for row in rows if row.language in mean.languages}

    means = tuple(dataclasses.replace(m, contrast=_decided(m.contrast, tested)) for m in comparison.means)
    return dataclasses.replace(
        comparison, rows=tuple(_decided(r, tested) for r in comparison.rows), means=means
    )


def _test_scores(scores: Sequence[Score]) -> list[Score]:
    """A task's test scores. Only a task with none is compared on another split."""
    with_test = {score.task for score in scores if score.split == "test"}
    return [score for score in scores if score.split == "test" or score.task not in with_test]


def _cells(scores: Sequence[Score]) -> Cells:
    """A task that an arm ran in two ways is two tasks."""
    ways = defaultdict(set)
    for score in scores:
        ways[score.task, score.arm, score.language].add((score.protocol, score.split))
    divided = {task for (task, _, _), each in ways.items() if len(each) > 1}
    cells: Cells = {}
    for score in scores:
        marks = [score.protocol * (score.task in divided), score.split * (score.split != "test")]
        task = f"{score.task} ({', '.join(filter(None, marks))})" if any(marks) else score.task
        cells.setdefault((task, score.language, score.metric), {}).setdefault(score.arm, []).append(score)
    blocks = list(dict.fromkeys((task, metric) for task, _, metric in cells))
    tasks = list(dict.fromkeys(task for task, _ in blocks))
    return {key: cells[key] for key in sorted(cells, key=lambda k: (tasks.index(k[0]), blocks.index(k[::2])))}


def _contrasts(cells: Cells, arm: str, baseline: str, method: Method) -> Iterator[Contrast]:
    shared = {key: sides for key, sides in cells.items() if arm in sides and baseline in sides}
    for (task, language, metric), sides in shared.items():
        yield contrast(
            task, sides[arm], sides[baseline], method, is_headline((task, language, metric), shared)
        )


def is_headline(cell: tuple[str, str, str], cells: Cells) -> bool:
    task, language, metric = cell
    return (task, language, _HEADLINE_OF.get(metric)) not in cells


def _about_ties(rows: Sequence[Contrast], method: Method) -> Iterator[str]:
    for row in rows:
        values = (*row.of_arm.values, *row.of_baseline.values)
        if method == "exact" and row.test and len(set(values)) < len(values):
            yield "Some scores tie. The exact test makes no correction for ties; the asymptotic one does."
        if row.unit == SEEDS and row.of_runs and not (row.of_runs.value or row.of_examples) and row.delta:
            yield (
                f"On {row.task} every seed of an arm has the same score, so it is not tested. If one score "
                "was copied across seeds, give it once, with an empty seed."
            )


def records(comparison: Comparison, corpus_sizes: Mapping[str, float] | None = None) -> list[dict[str, Any]]:
    """The rows of comparison.csv, with None for an empty cell."""
    return [_record(row, comparison, corpus_sizes or {}) for row in comparison.rows]


def _record(row: Contrast, comparison: Comparison, corpus_sizes: Mapping[str, float]) -> dict[str, Any]:
    record = vars(row.first) | vars(row) | {"baseline": comparison.baseline, "delta": row.delta}
    for prefix, side in (("", row.of_arm), ("baseline_", row.of_baseline)):
        summary = {"mean": side.mean, "sd": side.sd, "n": len(side.values), "published_mean": side.published}
        summary |= {name: getattr(side.first, name) for name in ("truncated", "unknown", "corpus_overlap")}
        record |= {prefix + name: value for name, value in summary.items()}
    if row.test:
        record |= vars(row.test) | {"effect_size": effect_size(row.test.r), "method": comparison.method}
    if row.interval:
        record["delta_low"], record["delta_high"] = row.interval
    record |= {"p_delta": row.p_delta, "counts_examples": row.of_examples is not None}
    record |= {"better": "higher" if row.sign > 0 else "lower", "corpus_size": corpus_sizes.get(row.language)}
    return {column: record.get(column) for column in COLUMNS}
