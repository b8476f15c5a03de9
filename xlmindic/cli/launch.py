"""The commands that run a study on a Cloud TPU, stop it, and delete the TPU."""

import functools
import math
from typing import Annotated

import typer

from xlmindic.cli.study import option
from xlmindic.launch.tpu import actions
from xlmindic.launch.tpu.cloud import Tpu

app = typer.Typer(help="Run a study on a Cloud TPU, and see it through preemptions.", no_args_is_help=True)


def _positive(number: float) -> float:
    if not 0 < number < math.inf:
        raise typer.BadParameter("give a number above 0.")
    return number


Name = Annotated[str, typer.Argument(metavar="NAME", help="The TPU's name.")]
Zone = Annotated[str, option("ZONE", "Such as europe-west4-a.", "--zone")]
Project = Annotated[str | None, option("ID", "By default, gcloud's.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print each gcloud command, and run none.")]


@app.command()
def run(
    name: Name,
    study: Annotated[
        list[str], typer.Argument(metavar="-- FILE --out gs://BUCKET/RUN ...", help="For `xlmindic study`.")
    ],
    zone: Zone,
    tpu: Annotated[str, option("TYPE", "Such as v3-8, v4-32, v5e-8, v5p-8 or v6e-8.")],
    project: Project = None,
    dry_run: DryRun = False,
    spot: Annotated[bool, typer.Option("--spot", help="A cheaper TPU that can be preempted.")] = False,
    queued: Annotated[
        bool, typer.Option("--queued", help="Wait for capacity, as a queued resource.")
    ] = False,
    runtime: Annotated[str | None, option("VERSION", "The TPU's software. By default, its type's.")] = None,
    create_flag: Annotated[list[str] | None, option("FLAG", "For gcloud's create. Repeatable.")] = None,
    env: Annotated[list[str] | None, option("NAME=VALUE", "For the study. Repeatable.")] = None,
    poll: Annotated[float, option("SECONDS", "Between looks at the TPU.", callback=_positive)] = 60,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the TPU when the study ends.")] = False,
    stall: Annotated[
        float, option("MINUTES", "Without progress, before a restart.", callback=_positive)
    ] = 30,
    unprepared: Annotated[
        bool, typer.Option("--unprepared", help="Do not check the run folder first.")
    ] = False,
) -> None:
    """Create the TPU, set it up, start or rejoin the study, and follow it."""
    flags = [*(["--spot"] if spot else []), *(create_flag or ())]
    options = actions.Options(study, tpu, runtime, queued, flags, env or (), poll, stall, delete, unprepared)
    action = functools.partial(actions.run_study, options=options)
    raise typer.Exit(actions.perform(action, Tpu(name, zone, project, dry_run)))


@app.command()
def stop(name: Name, zone: Zone, project: Project = None, dry_run: DryRun = False) -> None:
    """Save a checkpoint and stop the study. The TPU stays."""
    raise typer.Exit(actions.perform(actions.stop, Tpu(name, zone, project, dry_run)))


@app.command()
def delete(name: Name, zone: Zone, project: Project = None, dry_run: DryRun = False) -> None:
    """Delete the TPU, and its queued resource."""
    raise typer.Exit(actions.perform(actions.delete, Tpu(name, zone, project, dry_run)))
