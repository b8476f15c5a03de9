"""What a comparison shows, in plain words."""

from collections.abc import Callable, Iterator, Sequence

from xlmindic.core.groups import group_by
from xlmindic.core.languages import lookup_language
from xlmindic.core.words import joined, some_of
from xlmindic.report.page import Paragraph
from xlmindic.report.tables import gain, gain_span, points, units
from xlmindic.stats.cautions import Caution
from xlmindic.stats.comparison import Comparison
from xlmindic.stats.contrast import (
    AHEAD,
    BEHIND,
    HELPED,
    HURT,
    NOT_TESTED,
    TOO_FEW,
    TOO_FEW_EXAMPLES,
    UNDETECTED,
    Contrast,
)
from xlmindic.stats.means import GroupMean
from xlmindic.stats.metric_names import metric_named
from xlmindic.stats.summary import TaskSummary

_SENTENCES = {
    HELPED: "Against {baseline}, {arm} helped{places}.",
    HURT: "Against {baseline}, {arm} hurt{places}.",
    AHEAD: "Of these pretrained models, {arm} is ahead of {baseline}{places}.",
    BEHIND: "Of these pretrained models, {arm} is behind {baseline}{places}.",
    UNDETECTED: "There is no detectable difference between {arm} and {baseline}{places}.",
    TOO_FEW: "There are too few seeds to compare {arm} with {baseline}{places}: each needs two or more.",
    TOO_FEW_EXAMPLES: "Too few unseen examples remain to compare {arm} with {baseline}{places}.",
    NOT_TESTED: "Nothing shows how scores vary, so {arm} is not tested against {baseline}{places}.",
}
_BY_LANGUAGE = {HELPED: "{} helped", HURT: "{} hurt", AHEAD: "{} is ahead", BEHIND: "{} is behind"}
_BY_LANGUAGE |= {UNDETECTED: "no difference was detected for {}", TOO_FEW: "{} has too few seeds"}
_VERBS = {HELPED: ("helped",) * 2, HURT: ("hurt",) * 2}
_VERBS |= {AHEAD: ("is ahead", "are ahead"), BEHIND: ("is behind", "are behind")}
_MOST_SPELT_OUT, _MOST_CLAUSES = 2, 4
_SECOND = "A second metric on the same predictions counts neither in this answer nor in Holm's correction."
_OF_MODELS = (
    "Where an arm was pretrained once, another pretraining run could come out otherwise. So ahead and behind "
    "are said of these models, and not of the way that they were made. For that, each arm needs several "
    "pretraining seeds."
)
_MOST_NAMED = 12  # tasks in a sentence, and languages of each


def answer(comparison: Comparison, tasks: Sequence[TaskSummary], pairs: Sequence[GroupMean]) -> Paragraph:
    """Which arm is best, how each stands to the baseline, and whether the best two can be told apart."""
    ranked = [task for task in tasks if task.averaged]
    sentences = [_ranking(ranked)] if ranked else []
    said = ranked[0].averaged if len(tasks) == len(ranked) == 1 else ()
    if not comparison.means:
        sentences.append(f"No other arm has scores to compare with {comparison.baseline}.")
    elif len(comparison.means) <= _MOST_SPELT_OUT:
        sentences += _merged([_lead(means, said) for means in _by_arm(comparison).values()])
    else:
        sentences.append(_against_baseline(comparison))
    if len(ranked) == 1 and comparison.baseline not in (two := {each.arm for each in ranked[0].arms[:2]}):
        sentences += (_lead([pair], said) for pair in pairs if {pair.contrast.arm, pair.baseline} == two)
    return Paragraph(" ".join(sentences), "lead")


def _merged(leads: Sequence[str]) -> Sequence[str]:
    """Two sentences that open with the same clause become one."""
    opening = leads[0].partition(", ")[0] + ", "
    if len(leads) == 2 and leads[1].startswith(opening) and not any(". " in each for each in leads):
        return [f"{leads[0].removesuffix('.')}, and {leads[1].removeprefix(opening)}"]
    return leads


def _ranking(tasks: Sequence[TaskSummary]) -> str:
    if len(tasks) > 1:
        if len(tasks[0].arms) == 1:
            return f"{tasks[0].arms[0].arm} was scored on {len(tasks):,} tasks."
        wins = sorted(group_by(tasks, _best).items(), key=lambda each: -len(each[1]))
        parts = [
            f"{_tasks_named([t.task for t in own], len(tasks))}, {some_of(arms, 3)} "
            + ("tie" if arms[1:] else "scores best")
            for arms, own in wins[:3]
        ]
        return f"On {'; on '.join(parts)}."
    [task] = tasks
    ranked = [f"{a.arm} ({points(a.mean.value, task.metric, digits=1)})" for a in task.arms if a.mean]
    where = f"On {task.task} {_over(task.averaged)}"
    if len(ranked) == 1:
        return f"{where}, the score is that of {ranked[0]}."
    tied = len(_best(task))
    then = f", and then {some_of(ranked[tied:], 3)}" if ranked[tied:] else ""
    return f"{where}, {some_of(ranked[:tied], 3)} {'tie for best' if tied > 1 else 'scores best'}{then}."


def _best(task: TaskSummary) -> tuple[str, ...]:
    means = {each.arm: round(each.mean.value, 9) for each in task.arms if each.mean}
    return tuple(arm for arm, mean in means.items() if mean == means[task.arms[0].arm])


def _tasks_named(names: Sequence[str], count: int) -> str:
    if len(names) == count > 1:
        return "both tasks" if count == 2 else f"all {count:,} tasks"
    return joined(names) if len(names) <= 2 else f"{len(names):,} of {count:,} tasks"


def _against_baseline(comparison: Comparison) -> str:
    """Of many means, only which arms differ. The table has each δ."""
    rows, parts = [mean.contrast for mean in comparison.means], []
    count = len({(row.task, row.metric) for row in rows})
    for outcome, verbs in _VERBS.items():
        tasks = group_by((row for row in rows if row.outcome == outcome), lambda row: row.arm)
        named = {arm: _tasks_named(list(map(_task_name, own)), count) for arm, own in tasks.items()}
        for where, arms in group_by(named, named.__getitem__).items():
            parts.append(f"{some_of(arms, 4)} {verbs[len(arms) > 1]}" + f" on {where}" * (count > 1))
    rest = {row.outcome for row in rows} - _VERBS.keys()
    if len(parts) > _MOST_CLAUSES:
        parts[_MOST_CLAUSES:] = ["more differences are marked in the table"]
    elif rest:
        other = "other " * bool(parts)
        untested = f"no {other}difference could be tested"
        parts.append(f"no {other}difference was detected" if UNDETECTED in rest else untested)
    return f"Against the baseline ({comparison.baseline}), {'; '.join(parts)}."


def _by_arm(comparison: Comparison) -> dict[str, list[GroupMean]]:
    return group_by(comparison.means, lambda mean: mean.contrast.arm)


def details(comparison: Comparison) -> list[Paragraph]:
    """Each arm in single languages, and the method."""
    rows = [row for row in comparison.rows if row.headline]
    by_arm, blocks = group_by(rows, lambda row: row.arm), list[Paragraph]()
    for arm, means in _by_arm(comparison).items():
        blocks += [Paragraph(_lead(means))] if len(comparison.means) > _MOST_SPELT_OUT else []
        blocks += _in_languages(means, by_arm[arm])
    return [*blocks, *(Paragraph(text, "note") for text in (_method(comparison, rows) if rows else ()))]


def warnings(comparison: Comparison) -> Iterator[Paragraph]:
    for arm, rows in group_by((row for row in comparison.rows if row.headline), lambda row: row.arm).items():
        if unlearned := list(filter(_is_at_chance, rows)):
            text = f"Neither {arm} nor {comparison.baseline} beats the majority class or chance on "
            text += f"{places(unlearned)}."
            where, arms = {(row.task, row.language) for row in unlearned}, [comparison.baseline, arm]
            subject = "Not above the majority class or chance"
            yield Paragraph(Caution(text, subject, arms, where, len(unlearned) == len(rows)), "warning")
    yield from (Paragraph(note, "warning") for note in comparison.notes)


def _method(comparison: Comparison, rows: Sequence[Contrast]) -> Iterator[str]:
    yield (
        f"Figures in brackets are {units(rows, 'percentage points')}, with 95% intervals. Each task's mean "
        "over languages is tested first, with Holm's correction over all arms and tasks. A single language "
        "is tested only under a mean that differs. So the chance of any false finding is at most one in "
        "twenty."
    )
    if lower := list(dict.fromkeys(row.metric for row in rows if row.sign < 0)):
        yield f"Lower is better for {some_of(lower)}, where a δ below 0 is a gain."
    if not all(row.is_of_arms for row in rows):
        yield _OF_MODELS
    if fixed := list(dict.fromkeys(row.task for row in rows if not row.of_examples)):
        yield (
            f"The scores of {some_of(fixed)} come with no test examples, so their intervals count only the "
            "seeds. On another sample of examples, δ could differ by more."
        )
    else:
        yield "The intervals count how far other seeds and other test examples would move δ."
    if left_out := [row for row in rows if row.of_arm.published is not None]:
        once = list({(row.task, row.language): row for row in left_out}.values())
        counts = places(once, lambda row: f" ({row.first.unseen_examples:,} of {row.first.examples:,})")
        yield f"Test examples that were trained on are left out. Those that remain: {counts}."
    if others := sorted({row.metric for row in comparison.rows if not row.headline}):
        yield f"{joined(others)}: in the tables only. {_SECOND}"


def worst_loss(rows: Sequence[Contrast]) -> str:
    """A large p is no evidence of no harm. The worse ends of the intervals are."""
    if not all(row.interval for row in rows):
        return "Not all of them have an interval, so a loss is not ruled out."
    losses = []
    for own in group_by(rows, lambda row: metric_named(row.metric).is_fraction or row.metric).values():
        metric, loss = own[0].metric, max(-row.sign * end for row in own for end in row.interval or ())
        if loss > 0:
            losses.append(
                f"{points(loss, metric)} {'points' if metric_named(metric).is_fraction else f'in {metric}'}"
            )
    if not losses:
        return "The 95% intervals, each taken alone, rule out any loss."
    return f"The 95% intervals, each taken alone, allow a loss of up to {joined(losses)}, and no more."


def language_name(code: str) -> str:
    language = lookup_language(code)
    return language.name if language and "_" not in language.code else code


def places(rows: Sequence[Contrast], detail: Callable[[Contrast], str] = lambda row: "") -> str:
    """Such as `sib200 in Hindi and Odia; news in Bengali`. Of many languages, those of the largest δ."""

    def name(row: Contrast) -> str:
        return language_name(row.language) + detail(row)

    parts = []
    for own in group_by(rows, lambda row: (row.task, row.metric)).values():
        own = own if len(own) <= _MOST_NAMED else sorted(own, key=lambda row: -abs(row.delta))
        parts.append(f"{_task_name(own[0])} in {some_of(list(map(name, own)), _MOST_NAMED)}")
    return _listed(parts)


def _task_name(row: Contrast) -> str:
    return row.task if row.metric in ("accuracy", "entity_f1") else f"{row.task} ({row.metric})"


def _listed(parts: Sequence[str]) -> str:
    more = [f"and {len(parts) - _MOST_NAMED:,} more tasks"] * (len(parts) > _MOST_NAMED)
    return "; ".join([*parts[:_MOST_NAMED], *more])


def _lead(means: Sequence[GroupMean], said: Sequence[str] = ()) -> str:
    """Of one arm against one other. `said` are the languages of the only task, if it has just been named."""

    def where(own: Sequence[GroupMean]) -> str:
        if {*own[0].languages} == {*said}:
            return _gain_and_interval(own[0].contrast)
        return f" on {_listed(list(map(_mean_place, own)))}"

    names = {"arm": means[0].contrast.arm, "baseline": means[0].baseline}
    by_outcome = group_by(means, lambda mean: mean.contrast.outcome)
    return " ".join(
        text.format(places=where(by_outcome[outcome]), **names)
        for outcome, text in _SENTENCES.items()
        if outcome in by_outcome
    )


def _in_languages(means: Sequence[GroupMean], rows: Sequence[Contrast]) -> Iterator[Paragraph]:
    by_outcome = group_by(means, lambda mean: mean.contrast.outcome)
    told = {(m.contrast.task, m.contrast.metric, m.languages[0]) for m in means if len(m.languages) == 1}
    told |= {
        (m.contrast.task, m.contrast.metric, c) for m in by_outcome.get(TOO_FEW, ()) for c in m.languages
    }
    languages = group_by((r for r in rows if (r.task, r.metric, r.language) not in told), lambda r: r.outcome)
    for outcome, text in _BY_LANGUAGE.items():
        if outcome in languages:
            yield Paragraph(
                f"In single languages, {text.format(rows[0].arm)} on {places(languages[outcome], _gain)}."
            )
    if undecided := [row for row in rows if row.interval and not row.is_significant]:
        yield Paragraph(
            f"That no difference is found in a language does not show there is none. {worst_loss(undecided)}"
        )


def _mean_place(mean: GroupMean) -> str:
    return f"{_task_name(mean.contrast)} {_over(mean.languages)}{_gain_and_interval(mean.contrast)}"


def _over(codes: Sequence[str]) -> str:
    return f"over {len(codes):,} languages" if codes[1:] else f"in {language_name(codes[0])}"


def _gain(row: Contrast) -> str:
    return f" ({gain(row)})"


def _gain_and_interval(row: Contrast) -> str:
    if not row.interval:
        return _gain(row)
    is_corrected_away = row.outcome == UNDETECTED and row.interval[0] * row.interval[1] > 0
    uncorrected = " before the correction for several tests" * is_corrected_away
    return f" ({gain(row)}, from {gain_span(row)}{uncorrected})"


def _is_at_chance(row: Contrast) -> bool:
    """With room for rounding, as an arm that always gives the commonest label scores exactly that."""
    chance, sides = row.first.chance, (row.of_arm, row.of_baseline)
    return chance is not None and all(row.sign * (side.mean - chance) < 1e-9 for side in sides)
