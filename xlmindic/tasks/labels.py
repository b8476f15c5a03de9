"""The one check of labels, whatever the kind of task and the format of its files."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence

from xlmindic.core.errors import XlmindicError
from xlmindic.core.words import some_of
from xlmindic.tasks.columns import class_name
from xlmindic.tasks.task import Example, Fit, Task

MAX_LABELS = 10_000
# `none` is not among them: it is a class of many tasks.
_MARKS = frozenset(("", "-", "--", "_", "?", "na", "n/a", "n.a", "nan", "<na>", "null"))
_WHOLE = re.compile(r"-?\d{1,9}")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_MOST_STEPS = 10  # of a scale whose points are taken for classes


def is_mark(label: str) -> bool:
    """Whether data sets write this for "no label". A negative number may also be a class."""
    name = class_name(label)
    return name in _MARKS or (name.startswith("-") and bool(_WHOLE.fullmatch(name)))


def marks_among(labels: Collection[str], trained: Collection[str]) -> set[str]:
    """-1 is a class where the training labels are a scale round 0, such as -1, 0 and 1."""
    known = set(trained) - _MARKS
    numbers = [int(label) for label in known if _WHOLE.fullmatch(label)]
    is_scale = len(numbers) == len(known) > 1 and max(numbers) <= -min(numbers) <= _MOST_STEPS
    return {label for label in labels if is_mark(label) and not (is_scale and label in known)}


def are_withheld(examples: Sequence[Example], marks: Collection[str]) -> bool:
    """A test set of entities is also published with every tag O."""
    return all(label in marks or label in ("", "O") for example in examples for label in example.labels)


def are_continuous(labels: Sequence[str]) -> bool:
    distinct = set(labels)
    has_fractions = all(map(_NUMBER.fullmatch, distinct)) and not all(map(_WHOLE.fullmatch, distinct))
    return has_fractions and len(distinct) > min(_MOST_STEPS, len(labels) / 2)


def check_labels(task: Task, fit: Fit) -> None:
    for code in fit.train:
        if len(labels := task.labels([code], ["train"])) < 2:
            raise XlmindicError(
                f"task '{task.name}': every {code} training example is labelled '{labels[0]}', so "
                "there is nothing to learn. Check the label column, or use the data's original download."
            )
    if len(known := task.labels(fit.train)) > MAX_LABELS:
        raise XlmindicError(
            f"task '{task.name}' has over {MAX_LABELS:,} labels. Check which column holds them."
        )
    for code in task.scored(fit):
        tested = task.labels([code], ["test"])
        if (set(tested) - {"O"}).isdisjoint(known):
            raise XlmindicError(
                f"task '{task.name}': the {code} test labels ({', '.join(tested[:4])}) leave "
                f"nothing to find among those trained on ({', '.join(known[:4])}). Name them alike."
            )
        # A language with a train split that is not used may have classes of its own.
        if code in fit.train or "train" not in task.splits[code]:
            _check_names(task, fit, code)


def _check_names(task: Task, fit: Fit, code: str) -> None:
    """A class under two names would be wrong in every example that has it."""
    trained = set(task.labels(fit.train, ["train"]))
    for split in ("dev", "test") if code in fit.train else ("test",):
        given = set(task.labels([code], [split]))
        for label in sorted(given - trained):
            if other := _other_name(label, trained, given):
                raise XlmindicError(
                    f"task '{task.name}': the {code} {split} split has the label '{label}', which is never "
                    f"trained, and lacks '{other}', which is. If they name the classes differently, name "
                    "them alike. If it is a new class, add training examples of it, or remove its rows."
                )


def check_names(source: str, given: Collection[str], known: Collection[str]) -> None:
    """Of a test set that comes apart from what the model learnt. Entity tags may be absent on both sides."""
    new, unused = (sorted({*one} - {*other} - {""}) for one, other in ((given, known), (known, given)))
    is_apart = {*given}.isdisjoint({*known} - {"O"})
    if new and (is_apart or (unused and "O" not in known)):
        raise XlmindicError(
            f"{source} has labels that the model lacks ({some_of(new)}), and lacks some that it has "
            f"({some_of(unused or sorted(known))}). Labels are matched by name, so name them alike."
        )


def _other_name(label: str, trained: set[str], given: set[str]) -> str | None:
    unused = sorted(trained - given)
    if all(map(_WHOLE.fullmatch, trained | given)):  # one counts from 0, and the other from 1
        return unused[0] if len(unused) == len(given - trained) == 1 else None
    shortened = [name for name in unused if _begins_like(name, label)]
    return next(iter(shortened + difflib.get_close_matches(label, unused, 1, 0.85)), None)


def _begins_like(first: str, second: str) -> bool:
    shorter, longer = sorted((first, second), key=len)
    return len(shorter) >= 3 and longer.startswith(shorter)


def label_remarks(code: str, test: Sequence[Example], known: Collection[str]) -> Iterator[str]:
    labels = [label for example in test for label in example.labels]
    if unseen := [label for label in labels if label not in known]:
        names = ", ".join(sorted(set(unseen))[:5])
        yield f"{code} test: {len(unseen):,} label(s) are never trained ({names}), and count as errors."
    if len(set(labels)) == 1:
        yield f"{code} test: every example is labelled '{labels[0]}', so its score says little."
