"""The commands that look at a run folder, stop its jobs, and tidy it."""

import collections
import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

from xlmindic.report.terminal import print_table
from xlmindic.store.folder import RunFolder

if TYPE_CHECKING:
    from xlmindic.ops.status import Status

_STALLED_SECONDS = 600
RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A study's run folder, local or gs://.")]


def status(
    run: RunPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False,
) -> None:
    """Show how far a study has come, whether its job is alive, and the time left."""
    from xlmindic.ops.status import read_status

    found = read_status(RunFolder(run))
    if as_json:
        print(json.dumps({"format": "xlmindic.status", "version": 1} | dataclasses.asdict(found), indent=1))
    else:
        _print(found)


def _print(found: "Status") -> None:
    def ago(when: float | None) -> str:
        return f"{_duration(found.time - when)} ago" if when else "none"

    rows = [
        [
            name,
            arm.stage,
            arm.state,
            f"{arm.models_trained}/{arm.models}",
            f"{arm.step:,}/{arm.steps:,}",
            "" if arm.loss is None else f"{arm.loss:.3f}",
            "" if arm.tokens_per_second is None else f"{arm.tokens_per_second:,.0f}",
            ago(arm.last_sign_of_life),
            _size(arm.disk_bytes),
        ]
        for name, arm in found.arms.items()
    ]
    columns = ["arm", "stage", "state", "models", "step", "loss", "tokens/s", "last sign of life", "disk"]
    print_table(f"{found.study}, in {found.run}", columns, rows)
    for name, arm in found.arms.items():
        for line in dict.fromkeys(arm.doing):
            print(f"Now: {line}")
        if arm.last_progress and (still := found.time - arm.last_progress) > _STALLED_SECONDS:
            print(f"The job on {name} is alive, but has not advanced for {_duration(still)}. It may be hung.")
    _print_jobs(found)
    print(f"Disk used: {_size(found.disk_bytes)}, with what the arms share.")
    if found.done:
        return print(f"Done. The report is {found.run}/report.html")
    if not found.running:
        print("No job shows a sign of life. Run the study's command to go on.")
    left = found.estimated_seconds_left
    print(f"Estimated time left: {'unknown' if left is None else _duration(left)}.")
    return print(f"Not timed yet, and so left out: {'; '.join(found.left_out_of_estimate)}.")


def _print_jobs(found: "Status") -> None:
    if found.jobs:
        counts = collections.Counter(job.state for job in found.jobs)
        title = "Jobs: " + ", ".join(f"{count} {state}" for state, count in counts.items())
        rows = [[j.name, j.state, j.slurm_id or "", j.message * (j.state == "queued")] for j in found.jobs]
        width = 4 if any(row[2] or row[3] for row in rows) else 2
        columns = ["job", "state", "Slurm's id", "why it waits"]
        print_table(title, columns[:width], [row[:width] for row in rows])
    for job in found.jobs:
        if job.state == "failed":
            print(f"{job.name} failed: {job.message}\n  Its log is {job.log}")


def cancel(run: RunPath) -> None:
    """Stop the jobs of `study --slurm` or `study --jobs`. Pretraining saves a checkpoint first."""
    from xlmindic.launch.watch import cancel_jobs

    count = cancel_jobs(RunFolder(run))
    print(
        f"Cancelled {count} job(s). The study's command goes on from here."
        if count
        else "No job is queued or running."
    )


def _duration(seconds: float) -> str:
    for unit, scale in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * scale:
            return f"{seconds / scale:,.1f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _size(size: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} B"


def clean(
    run: RunPath,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be freed.")] = False,
) -> None:
    """Free what a run can make again, and say what stays."""
    from xlmindic.ops.clean import clean_run

    result = clean_run(RunFolder(run), dry_run)
    titles = ("Would free", "Would keep") if dry_run else ("Freed", "Kept")
    for title, lines in zip(titles, (result.freed, result.kept), strict=True):
        print(f"{title} {_size(sum(line.size for line in lines))}")
        for line in lines:
            print(f"{_size(line.size):>12}  {line.what}: {line.why}")
