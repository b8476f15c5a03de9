"""The commands that ask whether a machine will do: `plan` of one yet to come, `doctor` of this one."""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

from xlmindic.cli.study import Distributed, Host, OnlyArm, Overrides, StudyFile, option
from xlmindic.config.schema import apply_overrides, read_toml
from xlmindic.config.study import study_name
from xlmindic.config.training import Precision
from xlmindic.core.errors import XlmindicError
from xlmindic.report.terminal import print_table
from xlmindic.store.folder import RunFolder
from xlmindic.study.request import Request

if TYPE_CHECKING:
    from xlmindic.ops.doctor import Diagnosis
    from xlmindic.ops.plan import Plan

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def plan(
    file: StudyFile,
    tpu: Annotated[str | None, option("TYPE", "Such as v3-8, the default, or v4-32, v5e-1 or v5p-8.")] = None,
    gpu: Annotated[
        str | None, option("TYPE[:N]", "h100, a100-40gb, a100-80gb, l4 or t4, and how many, as in h100:8.")
    ] = None,
    arm: OnlyArm = None,
    out: Annotated[str | None, option("DIR", "The run folder, whose shards give exact token counts.")] = None,
    overrides: Overrides = None,
    utilisation: Annotated[
        float, typer.Option(min=0.01, max=1, help="The share of peak FLOP/s that the time assumes.")
    ] = 0.4,
    as_json: AsJson = False,
) -> None:
    """Compile the real training step for a TPU or GPU that is not there, and say what the run will need."""
    if tpu and gpu:
        raise XlmindicError("--tpu and --gpu each name the machine to plan for. Keep one.")
    table = apply_overrides(read_toml(file), overrides or ())
    run = RunFolder(out or f"runs/{study_name(table, file)}")
    study = Request(table, file).sized_study(run)

    from xlmindic.ops.plan import plan_study, summary
    from xlmindic.pretrain.absent_devices import absent_gpu, absent_tpu

    target = absent_gpu(gpu) if gpu else absent_tpu(tpu or "v3-8")
    plans = plan_study(study, target, run, arm, utilisation)
    if as_json:
        print(json.dumps(summary(plans)))
        return
    rows = [_describe(each) for each in plans]
    print_table(
        f"{study.name} on {target.name}, {len(target.devices)} device(s)",
        ["", *(each.arm for each in plans)],
        [[key, *(row[key] for row in rows)] for key in rows[0]],
    )
    for each in plans:
        _print_languages(each)
    for each in plans:
        unfused = [f"Its attention is not fused, as {each.why_unfused}."] if each.why_unfused else []
        print(_answer(each), *unfused, *_room_for_shards(each))


def _describe(plan: "Plan") -> dict[str, str]:
    return {
        "parameters": f"{plan.parameters:,}",
        "attention": ", ".join(dict.fromkeys(plan.attention.values())),
        "microbatches": str(plan.microbatches),
        f"GiB a device, of {plan.capacity_gib}": f"{plan.gib_per_core:.2f}{'' if plan.fits else ' or more'}",
        "TFLOP a step": f"{plan.flops_per_step / 1e12:,.3g}",
        "tokens": f"{plan.tokens:,}",
        f"estimated seconds a step, at {plan.utilisation:.0%} of peak": f"{plan.seconds_per_step:.3g}",
        "estimated hours for each model": f"{plan.hours:,.1f}",
        "GiB of checkpoints": f"{plan.checkpoints_gib:,.2f}",
        "GiB of shards, on each host": "unknown" if plan.shards_gib is None else f"{plan.shards_gib:,.2f}",
    }


def _print_languages(plan: "Plan") -> None:
    rows = [
        [code, f"{own.share:.1%}", f"{own.tokens_seen:,}", f"{own.corpus_tokens:,}", f"{own.passes:,.2f}"]
        for code, own in plan.languages.items()
    ]
    if rows:
        columns = ["language", "share", "tokens seen", "tokens in corpus", "passes"]
        print_table(f"{plan.arm}: from {plan.sizes_from}", columns, rows)
    else:
        print(f"{plan.arm}: tokens and passes by language are {plan.sizes_from}")


def _answer(plan: "Plan") -> str:
    if plan.fits:
        return f"{plan.arm} fits."
    if not plan.remedy:
        return (
            f"{plan.arm} does not fit, even one row at a time. Shrink the model or pretrain.sequence_length."
        )
    flags = " ".join(f"--set pretrain.{key}={json.dumps(value)}" for key, value in plan.remedy.items())
    return f"{plan.arm} does not fit. It does, in {plan.remedy_gib_per_core:.2f} GiB a device, with {flags}"


def _room_for_shards(plan: "Plan") -> list[str]:
    if not (plan.disk_gib and plan.memory_gib) or (beyond := (plan.shards_gib or 0) - plan.disk_gib) <= 0:
        return []
    if beyond <= plan.memory_gib:
        return [f"{beyond:,.0f} GiB of its shards will be in each host's memory, as the disk is too small."]
    return [
        f"But its shards are more than a host's {plan.disk_gib:,.0f} GiB of disk and {plan.memory_gib:,.0f} "
        "of memory, so it would be refused. Lower corpus.max_mb."
    ]


def doctor(
    out: Annotated[
        str | None, option("DIR", "Try a checkpoint in this folder or bucket. Its files are left alone.")
    ] = None,
    precision: Annotated[
        Precision, typer.Option(help="auto is bfloat16 on an accelerator, and float32 on a CPU.")
    ] = "auto",
    distributed: Distributed = False,
    host: Host = None,
    as_json: AsJson = False,
) -> None:
    """Check that this machine trains, saves and measures correctly, and say how fast it is."""
    import jax

    from xlmindic.core.hosts import is_leader, join_hosts

    # The reference needs the CPU, which a setting such as JAX_PLATFORMS=tpu would hide.
    if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")
    if distributed or host:
        join_hosts(host)

    from xlmindic.ops.doctor import diagnose

    found = diagnose(precision, out)
    if not (distributed or host) or is_leader():
        record = {"format": "xlmindic.doctor", "version": 1, **dataclasses.asdict(found)}
        print(json.dumps(record) if as_json else _markdown(found), flush=True)
    if not found.ok:
        failed = [f"{check.name} ({check.detail})" for check in found.checks if check.status == "failed"]
        raise XlmindicError(f"These checks failed: {'; '.join(failed)}")


def _markdown(found: "Diagnosis") -> str:
    """For a bug report."""
    speed, share = found.tokens_per_second, found.utilisation
    rows = [
        ("xlmindic doctor", "ok" if found.ok else "FAILED"),
        ("---", "---"),
        *((check.name, f"{check.status}: {check.detail}".replace("|", "\\|")) for check in found.checks),
        ("precision", found.precision or "unknown"),
        ("attention", found.attention or "unknown"),
        ("tokens a second", f"{speed:,.0f}" if speed else "not measured"),
        ("utilisation", f"{share:.1%} of the bfloat16 peak" if share else "unknown"),
        *found.versions.items(),
    ]
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"| {name:{width}} | {value} |" for name, value in rows)
