"""What a reader must know about the scores before trusting a comparison of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from xlmindic.core.errors import XlmindicError
from xlmindic.core.groups import group_by
from xlmindic.core.words import some_of
from xlmindic.stats.metric_names import metric_named
from xlmindic.stats.scores import FEWEST_EXAMPLES, GRID_SUFFIX, Score

Cells = dict[tuple[str, str, str], dict[str, list[Score]]]  # by (task, language, metric), then arm
_MANY = 0.05  # of a test set's tokens or examples


class Caution(str):
    """A warning's text, with what it bears on. A report merges those that have one `subject`."""

    subject: str
    arms: Sequence[str]
    places: Collection[tuple[str, str]]  # tasks, with a language or "" for their mean. With none, the arm
    is_grave: bool  # it casts doubt on all of those arms' scores

    def __new__(
        cls,
        text: str,
        subject: str = "",
        arms: Sequence[str] = (),
        places: Collection[tuple[str, str]] = (),
        is_grave: bool = False,
    ) -> "Caution":
        caution = super().__new__(cls, text)
        caution.subject, caution.arms, caution.places, caution.is_grave = subject, arms, places, is_grave
        return caution


UNREAD, UNEQUAL = "The tokenizer loses some of the text", "The arms were not scored alike"


def _places(scores: Iterable[Score]) -> set[tuple[str, str]]:
    return {(score.task, score.language) for score in scores}


def cautions(cells: Cells, baseline: str) -> Iterator[str]:
    firsts = [scores[0] for sides in cells.values() for scores in sides.values()]
    yield from _unread(firsts)
    yield from seen_warnings(firsts)
    yield from one_class_warnings(
        score for sides in cells.values() for own in sides.values() for score in own
    )
    yield from _directions(list(dict.fromkeys(metric for *_, metric in cells)))
    for text in (*_gaps(cells), *_precisions(cells)):
        yield Caution(text, UNEQUAL)
    yield from _recipes(cells, baseline)


def one_class_warnings(scores: Iterable[Score]) -> Iterator[str]:
    stuck = (score for score in scores if score.classes_predicted == 1)
    for (arm, task), own in group_by(stuck, lambda score: (score.arm, score.task)).items():
        runs, languages = {(s.pretrain_seed, s.seed) for s in own}, dict.fromkeys(s.language for s in own)
        text = (
            f"On {task}, {len(runs):,} run(s) of {arm} predict one class for every example in "
            f"{some_of(list(languages))}, so they have learnt nothing there. They count in its mean."
        )
        yield Caution(text, "Some runs predict one class for every example", [arm], _places(own))


def _by_size(found: dict[str, float]) -> str:
    return some_of(sorted(found, key=lambda place: -found[place]))


def _unread(scores: Sequence[Score]) -> Iterator[str]:
    for arm, own in group_by(scores, lambda score: score.arm).items():
        fractions = ((each, each.unknown or 0) for each in own)
        if unread := {
            f"{s.task} {s.language} ({fraction:.0%})": fraction
            for s, fraction in fractions
            if fraction > _MANY
        }:
            text = (
                f"Many test tokens are unknown to {arm}'s tokenizer in {_by_size(unread)}, "
                "so those scores are of text that it partly cannot read."
            )
            yield Caution(text, UNREAD, [arm], _places(s for s in own if (s.unknown or 0) > _MANY))


def seen_warnings(scores: Sequence[Score]) -> Iterator[str]:
    few = (
        f"{s.task} {s.language} ({s.unseen_examples} of {s.examples:,})"
        for s in scores
        if s.has_too_few_examples
    )
    if places := list(dict.fromkeys(few)):
        text = (
            "Too few test examples remain, once those that were trained on are left out, in "
            f"{some_of(places)}. Under {FEWEST_EXAMPLES} get no verdict, and where none remains the score is "
            "of the whole split. Test on other text, or keep the test text out of training."
        )
        where = _places(s for s in scores if s.has_too_few_examples)
        yield Caution(text, "Too few unseen test examples remain", places=where)
    texts = {"corpus_overlap": "the pretraining corpus", "overlap": "the training data"}
    for field, source in texts.items():
        seen: dict[str, dict[str, float]] = defaultdict(dict)
        for score in (each for each in scores if each.unseen_examples is None):
            if score.examples and (count := getattr(score, field) or 0) > _MANY * score.examples:
                place = f"{score.task} {score.language} ({count:,} of {score.examples:,})"
                seen[score.arm][place] = count / score.examples
        for listed, arms in group_by(seen, lambda arm: _by_size(seen[arm])).items():  # noqa: B023
            text = (
                f"Many test examples are also in {source} of {some_of(arms)}: {listed}. "
                "Those scores may show memory, and not how a model does on new text. The task's "
                'test_examples = "unseen" leaves them out.'
            )
            yield Caution(text, "Many test examples were trained on", arms)


def _directions(metrics: Sequence[str]) -> Iterator[str]:
    if unknown := [name for name in metrics if metric_named(name).is_lower_better is None]:
        text = (
            f"Higher is assumed to be better for {some_of([repr(name) for name in unknown])}. "
            f"To say which it is, put an arrow in the metric's name: '{unknown[0]} ↓' or '{unknown[0]} ↑'."
        )
        yield Caution(text, "Higher is assumed to be better")


def _gaps(cells: Cells) -> Iterator[str]:
    arms = list(dict.fromkeys(arm for sides in cells.values() for arm in sides))
    for arm in arms:
        places = (f"{task} {code}" for (task, code, _), sides in cells.items() if arm not in sides)
        if missing := list(dict.fromkeys(places)):
            yield f"Not compared, because {arm} has no scores: {some_of(missing, 5)}."
    for (task, _, _), sides in cells.items():
        firsts = [scores[0] for scores in sides.values()]
        if len({score.protocol for score in firsts} - {""}) > 1:
            yield f"On {task} the arms were fine-tuned under different protocols."
        if len({score.unseen_examples or score.examples for score in firsts} - {None}) > 1:
            yield f"On {task} the arms were scored on different numbers of examples."
        cut = [
            score.truncated / score.examples
            for score in firsts
            if score.examples and score.truncated is not None
        ]
        if cut and max(cut) - min(cut) > _MANY:
            yield f"On {task} the arms had different texts cut to length. A study cuts them alike."


def _precisions(cells: Cells) -> Iterator[str]:
    """An arm's runs are one sample, so a mix within it is refused. A mix between arms is noted."""
    for (task, _, _), sides in cells.items():
        used = {arm: {score.precision for score in scores} for arm, scores in sides.items()}
        for arm, own in used.items():
            if len(own - {""}) > 1:
                raise XlmindicError(
                    f"On {task}, some runs of {arm} are in bfloat16 and some in float32, so they are not one "
                    "sample. Set the task's precision to one of them, and evaluate again."
                )
            if len(own) > 1:
                yield f"On {task} some runs of {arm} record no precision, so it may differ from the others'."
        known = {arm: min(own - {""}) for arm, own in used.items() if own - {""}}
        if len(set(known.values())) > 1:
            arms = ", ".join(f"{arm} in {precision}" for arm, precision in known.items())
            yield f"On {task} the arms were fine-tuned in different precisions: {arms}."


def _recipes(cells: Cells, baseline: str) -> Iterator[str]:
    """A setting counts only where both arms record it."""
    differing: dict[tuple[str, str], dict[str, tuple[set[str], set[str]]]] = defaultdict(dict)
    for (task, _, _), sides in cells.items():
        theirs = _settings(sides.get(baseline, ()))
        for arm, scores in sides.items():
            for name, ours in _settings(scores).items():
                if theirs.get(name, ours) != ours:
                    found = differing[task, arm].setdefault(name, (set(), set()))
                    found[0].update(ours)
                    found[1].update(theirs[name])
    for (task, arm), settings in differing.items():
        details = [
            f"{name} {' against '.join(some_of(sorted(values), 3) for values in both)}"
            for name, both in settings.items()
        ]
        text = (
            f"On {task}, {arm} and {baseline} were tuned with different settings ({'; '.join(details)}), "
            "which may account for some of the difference."
        )
        yield Caution(text, "Tuned with other settings than the baseline", [arm], {(task, "")})


def _settings(scores: Sequence[Score]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for pair in (pair for recipe in dict.fromkeys(s.recipe for s in scores) for pair in recipe.split()):
        name, _, value = pair.rpartition("=")
        found[name or "recipe"].add(value)
    # Arms that each took their best from one grid were tuned alike.
    for name in [name for name in found if name.endswith(GRID_SUFFIX)]:
        found[name.removesuffix(GRID_SUFFIX)] = found.pop(name)
    return found
