"""The commands that run a study, and that export its models."""

import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import xlmindic
from xlmindic.core.errors import XlmindicError
from xlmindic.core.machine import keep_freed_memory
from xlmindic.store.folder import RunFolder
from xlmindic.study.milestone import Milestone


def option(metavar: str, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, **more)


StudyFile = Annotated[str, typer.Argument(metavar="FILE", help="A study file.")]
OnlyArm = Annotated[str | None, option("ARM", "Only this arm.", "--arm")]
Out = Annotated[str | None, option("DIR", "The run folder, local or gs://. By default runs/NAME.")]
Overrides = Annotated[
    list[str] | None, option("KEY=VALUE", "Override a key, such as pretrain.steps=100. Repeatable.", "--set")
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Delete models that were trained from other inputs, and retrain.")
]
Distributed = Annotated[bool, typer.Option("--distributed", help="Join the other hosts of this TPU pod.")]
Host = Annotated[
    str | None,
    option("I/N@ADDRESS:PORT", "Be process I of N, with process 0 at that address.", envvar="XLMINDIC_HOST"),
]
Profile = Annotated[bool, typer.Option("--profile", help="Save a profiler trace of six training steps.")]
OnlySeed = Annotated[int | None, option("N", "Only the model of this pretraining seed.", "--seed")]
Jobs = Annotated[int | None, option("N", "Run N jobs at once, each on its own cores, GPU or TPU chip.")]
Slurm = Annotated[
    list[str] | None,
    option("KEY=VALUE...", "Submit the jobs to Slurm with these options of sbatch, such as gres=gpu:1."),
]


class StudyCommand(TyperCommand):
    """Lets --slurm take any number of values, which an option cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt, is_listing = [], False
        for argument in args:
            if is_listing and re.match(r"\w[\w.-]*=", argument):
                spelt.append(f"--slurm={argument}")
            else:
                is_listing = argument.partition("=")[0] == "--slurm"
                spelt.append("--slurm=" if argument == "--slurm" else argument)
        return super().parse_args(ctx, spelt)


def study(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="A study file. By default, the built-in study.")
    ] = None,
    out: Out = None,
    overrides: Overrides = None,
    until: Annotated[
        Milestone, typer.Option(case_sensitive=False, help=f"The last stage to run: {', '.join(Milestone)}.")
    ] = Milestone.report,
    arm: OnlyArm = None,
    overwrite: Overwrite = False,
    profile: Profile = False,
    distributed: Distributed = False,
    host: Host = None,
    seed: OnlySeed = None,
    jobs: Jobs = None,
    slurm: Slurm = None,
) -> None:
    """Run a study, from raw text to a report. Run it again to resume."""
    if distributed or host:
        if jobs is not None or slurm:
            raise XlmindicError(
                "--jobs and --slurm start their own processes. Leave out --host and --distributed."
            )
        from xlmindic.core.hosts import join_hosts

        keep_freed_memory()  # joining starts JAX's threads
        join_hosts(host)
    xlmindic.run_study(
        file,
        out,
        overrides=overrides or (),
        until=until,
        arm=arm,
        overwrite=overwrite,
        profile=profile,
        seed=seed,
        jobs=jobs,
        slurm=dict(each.partition("=")[::2] for each in slurm if each) if slurm else None,
        show=True,
    )


def job(run: str, name: str) -> None:
    """What `study --slurm` has each job run."""
    from xlmindic.launch.job_records import JobRecord
    from xlmindic.launch.slurm_job import do_submitted_job

    keep_freed_memory()
    do_submitted_job(JobRecord(RunFolder(run), name))


def feed(run: str, once: bool = False) -> None:
    """What submits the jobs for which Slurm's queue had no room."""
    from xlmindic.launch import submission

    (submission.submit_held if once else submission.keep_feeding)(RunFolder(run))


def pretrain(
    file: StudyFile,
    arm: Annotated[str, option("ARM", "The arm to train.", "--arm")],
    out: Out = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    profile: Profile = False,
    distributed: Distributed = False,
    host: Host = None,
    seed: OnlySeed = None,
) -> None:
    """Pretrain one arm: short for `study --until pretrain --arm ARM`."""
    study(file, out, overrides, Milestone.pretrain, arm, overwrite, profile, distributed, host, seed)


def export(
    model: Annotated[
        str,
        typer.Argument(
            metavar="RUN/ARM[/SEED]", help="A study's model, or the folder of a task that kept its models."
        ),
    ],
    to: Annotated[str, option("DIR", "The folder to write.")],
    arm: Annotated[str | None, option("ARM", "The arm, after RUN alone.", "--arm")] = None,
    seed: Annotated[int | None, option("N", "The pretraining seed; 0.")] = None,
    task: Annotated[str | None, option("NAME", "Export the model that was fine-tuned on this task.")] = None,
    language: Annotated[
        str | None, option("CODE", "With --task, where each language has its own model.")
    ] = None,
    push: Annotated[str | None, option("REPO", "Upload it to the Hub too.")] = None,
    public: Annotated[bool, typer.Option("--public", help="With --push: a public repository.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the model's files in DIR.")] = False,
) -> None:
    """Write a model as a folder that transformers loads, and check it."""
    model = "/".join(str(part) for part in (model.rstrip("/"), arm, seed) if part is not None)
    xlmindic.export(
        model, to, task=task, language=language, push=push, public=public, overwrite=overwrite, show=True
    )
