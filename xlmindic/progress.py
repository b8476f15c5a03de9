"""Progress on standard error: a live bar on a terminal, plain lines elsewhere."""

import contextlib
import datetime
import time
from collections.abc import Iterator
from typing import Protocol

from rich import progress as bars
from rich.console import Console

_SECONDS_BETWEEN_LINES = 20
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Advance(Protocol):
    def __call__(self, amount: float = 1, note: str = "") -> None: ...


def say(message: str) -> None:
    console.print(message)


def warn(message: str) -> None:
    console.print(f"warning: {message}", style="yellow")


@contextlib.contextmanager
def track(title: str, total: float | None, unit: str, done: float = 0) -> Iterator[Advance]:
    """Show a long job and its time left. `done` is what an earlier run finished; `total` may be unknown."""
    with (_bar if console.is_terminal else _lines)(title, total, unit, done) as advance:
        yield advance


@contextlib.contextmanager
def _bar(title: str, total: float | None, unit: str, done: float) -> Iterator[Advance]:
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn(unit),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        bars.TextColumn("{task.fields[note]}", markup=False),
    )
    with bars.Progress(*columns, console=console, redirect_stdout=False, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=total, completed=int(done), note="")

        def advance(amount: float = 1, note: str = "") -> None:
            bar.update(task, advance=amount, note=note or bar.tasks[0].fields["note"])

        yield advance


@contextlib.contextmanager
def _lines(title: str, total: float | None, unit: str, done: float) -> Iterator[Advance]:
    started = printed = time.monotonic()
    count, last_note = done, ""
    # The pace is taken from the first advance on, which leaves compilation out.
    first: tuple[float, float] | None = None

    def line(timing: str) -> str:
        share = f"{count:,.0f}" + (f"/{total:,.0f}" if total else "")
        return ", ".join(filter(None, [f"{title}: {share} {unit}", timing, last_note]))

    def advance(amount: float = 1, note: str = "") -> None:
        nonlocal count, printed, last_note, first
        count, last_note, now = count + amount, note or last_note, time.monotonic()
        first = first or (now, count)
        if now - printed >= _SECONDS_BETWEEN_LINES:
            printed = now
            left = total and count > first[1] and (total - count) * (now - first[0]) / (count - first[1])
            say(line(f"{_clock(left)} left" if left else ""))

    yield advance
    say(line(f"took {_clock(time.monotonic() - started)}"))


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(max(seconds, 0))))
