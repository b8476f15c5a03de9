"""What a comparison shows, in plain words."""

from collections.abc import Callable, Iterator, Sequence

from xlmindic.core.groups import group_by
from xlmindic.core.languages import lookup_language
from xlmindic.core.words import joined, some_of
from xlmindic.report.page import Paragraph
from xlmindic.report.tables import gain, gain_span, points, units
from xlmindic.stats import significance
from xlmindic.stats.comparison import (
    EXAMPLES,
    HELPED,
    HURT,
    MIXED,
    MODELS,
    SEEDS,
    TOO_FEW,
    UNDETECTED,
    Comparison,
    Contrast,
)
from xlmindic.stats.metric_names import metric_named

_OUTCOMES = (HELPED, HURT, MIXED, UNDETECTED, TOO_FEW)
_SECOND = "A second metric on the same predictions counts neither in this answer nor in Holm's correction."
_WHAT_VARIED = {
    SEEDS: "Each arm was pretrained once, and only the fine-tuning seed varied. So this compares these "
    "pretrained models, and another pretraining run could come out otherwise.",
    MODELS: "The unit of the test is the pretrained model: each value is one pretraining seed's mean.",
}
_MOST_NAMED = 12  # tasks in a sentence, and languages of each


def verdict(comparison: Comparison) -> list[Paragraph]:
    blocks = [block for arm in comparison.arms for block in _about_arm(comparison, arm)]
    if not blocks:
        blocks = [Paragraph(f"No other arm has scores to compare with {comparison.baseline}.", "lead")]
    else:
        text = f"Figures in brackets are {units(comparison.rows, 'percentage points')}. A difference is "
        text += "detected where its p, after Holm's correction for the number of tests, is below 0.05."
        blocks.append(Paragraph(text, "note"))
    if lower := list(dict.fromkeys(row.metric for row in comparison.rows if row.sign < 0)):
        blocks.append(
            Paragraph(f"Lower is better for {some_of(lower)}, where a δ below 0 is a gain.", "note")
        )
    varied = {row.unit for row in comparison.rows}
    blocks += [Paragraph(text, "note") for unit, text in _WHAT_VARIED.items() if unit in varied]
    if others := sorted({row.metric for row in comparison.rows if not row.headline}):
        blocks.append(Paragraph(f"{joined(others)}: in the tables only. {_SECOND}", "note"))
    return [*blocks, *(Paragraph(note, "warning") for note in comparison.notes)]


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
    for (task, metric), own in group_by(rows, lambda row: (row.task, row.metric)).items():
        own = own if len(own) <= _MOST_NAMED else sorted(own, key=lambda row: -abs(row.delta))
        task = task if metric in ("accuracy", "entity_f1") else f"{task} ({metric})"
        parts.append(f"{task} in {some_of(list(map(name, own)), _MOST_NAMED)}")
    more = [f"and {len(parts) - _MOST_NAMED:,} more tasks"] * (len(parts) > _MOST_NAMED)
    return "; ".join([*parts[:_MOST_NAMED], *more])


def _about_arm(comparison: Comparison, arm: str) -> Iterator[Paragraph]:
    rows = comparison.headline(arm)
    found = {name: [r for r in rows if r.outcome == name] for name in _OUTCOMES}
    counts = {name: len(each) for name, each in found.items()}
    yield Paragraph(_summary(arm, comparison.baseline, counts), "lead")
    for name in (HELPED, HURT):
        if found[name]:
            yield Paragraph(f"It {name} on {places(found[name], _gain)}.")
    if mixed := places(found[MIXED], _gain):
        yield Paragraph(f"Ranks and means point opposite ways on {mixed}: look for a failed run.")
    if undetected := places(found[UNDETECTED], _gain):
        yield Paragraph(f"No detectable difference on {undetected}. {worst_loss(found[UNDETECTED])}")
    if found[TOO_FEW]:
        yield Paragraph(_too_few(found[TOO_FEW], sum(counts.values()), comparison.method), "warning")
    if untested := [row for row in rows if row.unit == EXAMPLES]:
        text = "With one score for each model there is no test, only δ and its 95% interval over examples"
        yield Paragraph(f"{text}: {places(untested, _gain_and_interval)}.")
    if unlearned := list(filter(_is_at_chance, rows)):
        yield Paragraph(f"Neither arm beats the majority class or chance on {places(unlearned)}.", "warning")


def _summary(arm: str, baseline: str, counts: dict[str, int]) -> str:
    tests = sum(counts.values())
    if not tests:
        return f"No score of {arm} can be tested against {baseline}."
    if counts[TOO_FEW] == tests:
        return f"There are too few seeds to tell whether {arm} differs from {baseline}."
    parts = [f"helped in {counts[HELPED]}", f"hurt in {counts[HURT]}"]
    parts.append(f"made no detectable difference in {counts[UNDETECTED]}")
    parts += [f"was mixed in {counts[MIXED]}"] * bool(counts[MIXED])
    parts += [f"had too few seeds in {counts[TOO_FEW]}"] * bool(counts[TOO_FEW])
    return f"In {tests} comparison{'s' * (tests > 1)} with {baseline}, {arm} {joined(parts)}."


def _too_few(rows: Sequence[Contrast], tests: int, method: significance.Method) -> str:
    best = max(rows, key=lambda row: min(row.sizes))
    ours, theirs = best.sizes
    floor, needed = significance.smallest_p(ours, theirs, method), significance.runs_needed(tests, method)
    return (
        f"Too few seeds for any result to be significant on {places(rows, _gain)}. {ours} against {theirs} "
        f"{best.unit} cannot support a p below {floor:.2g}, before Holm's "
        f"correction for {tests} test{'s' * (tests > 1)}. Use at least {needed} in each arm."
    )


def _gain(row: Contrast) -> str:
    return f" ({gain(row)})"


def _gain_and_interval(row: Contrast) -> str:
    return f" ({gain(row)}, from {gain_span(row)})" if row.interval else _gain(row)


def _is_at_chance(row: Contrast) -> bool:
    """With room for rounding, as an arm that always gives the commonest label scores exactly that."""
    chance, sides = row.first.chance, (row.of_arm, row.of_baseline)
    return chance is not None and all(row.sign * (side.mean - chance) < 1e-9 for side in sides)
