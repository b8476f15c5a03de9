"""Run a study or an adaptation, and read its results."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upath import UPath

from xlmindic.api.measures import run_audit
from xlmindic.api.values import (
    as_frame,
    as_location,
    as_name,
    as_names,
    read_frame,
    show_blocks,
)
from xlmindic.config.schema import apply_overrides, plain_table, read_toml
from xlmindic.core.checksums import file_checksum
from xlmindic.core.errors import Damaged, XlmindicError
from xlmindic.core.files import as_path, is_file
from xlmindic.core.machine import keep_freed_memory, use_compilation_cache
from xlmindic.data import in_memory

if TYPE_CHECKING:
    import pandas as pd

    from xlmindic.api.values import Location
    from xlmindic.report.page import Block


@dataclass(frozen=True)
class StudyResults:
    """A run's outputs as that call left them, whatever a later one does in its folder."""

    folder: Path | UPath
    _written: Mapping[str, bytes] = field(repr=False)

    @classmethod
    def _of(cls, folder: Location, names: Iterable[str]) -> StudyResults:
        return cls(as_location(folder), {name: (as_path(str(folder)) / name).read_bytes() for name in names})

    @property
    def scores(self) -> pd.DataFrame:
        return read_frame(self._output("scores.csv"))

    @property
    def floors(self) -> pd.DataFrame:
        return read_frame(self._output("floors.csv"))

    @property
    def search(self) -> pd.DataFrame:
        return read_frame(self._output("search.csv"))

    @property
    def views(self) -> pd.DataFrame:
        return read_frame(self._output("views.csv"))

    @property
    def comparison(self) -> pd.DataFrame:
        return read_frame(self._output("comparison.csv"))

    @property
    def pairs(self) -> pd.DataFrame:
        return read_frame(self._output("pairs.csv"))

    @property
    def predictions(self) -> pd.DataFrame:
        import pandas as pd

        return pd.read_parquet(io.BytesIO(self._output("predictions.parquet")))

    @property
    def means(self) -> pd.DataFrame:
        return read_frame(self._output("means.csv"))

    @property
    def geometry(self) -> pd.DataFrame:
        return read_frame(self._output("geometry.csv"))

    @property
    def report(self) -> Path | UPath:
        content, path = self._output("report.html"), self.folder / "report.html"
        if not path.exists() or path.read_bytes() != content:
            raise XlmindicError(f"A later call has replaced {path}. To keep both, give each its own `out`.")
        return path

    def _output(self, name: str) -> bytes:
        if name not in self._written:  # one that is there may be of an earlier study
            raise XlmindicError(f"This run did not write {name}. Run all its arms, until a later stage.")
        return self._written[name]


def open_run(folder: Location) -> StudyResults:
    """The outputs of a study, an evaluation or an audit, as its folder has them. No work is started."""
    from xlmindic.core.progress import warn
    from xlmindic.store.folder import RunFolder
    from xlmindic.study.milestone import Milestone

    run = RunFolder(str(folder))
    names = [name for name in Milestone.report.outputs if is_file(run.path / name)]
    if not (names or run.record.exists()):
        raise XlmindicError(f"{folder} holds no study and no results. Give the `out` of an earlier call.")
    if run.reported.is_done():
        if (record := run.reported.read()).get("superseded"):
            warn(
                f"{folder} holds the results of earlier settings or data. Run its study again to update them."
            )
        if changed := [
            n for n in names if record["checksums"].get(n) not in (None, file_checksum(run.path / n))
        ]:
            raise Damaged(run.path / changed[0], "Run the study again, which rewrites it and trains nothing.")
    elif run.record.exists():  # it stopped before its report, so one that is there is an earlier study's
        names = [name for name in names if name in Milestone.geometry.outputs]
    return StudyResults._of(run.path, names)


def run_study(
    study: Location | Mapping[str, Any] | None = None,
    out: Location | None = None,
    *,
    overrides: Sequence[str] = (),
    until: str = "report",
    arm: str | None = None,
    overwrite: bool = False,
    profile: bool = False,
    seed: int | None = None,
    jobs: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    show: bool = False,
) -> StudyResults:
    """Runs or resumes a study: a file, a dict of the same keys, or by default the built-in one.

    `overrides` are such as "pretrain.steps=100". `jobs` runs that many at once on this machine. `slurm` has
    sbatch's options, with which the jobs are submitted; it then returns without their results.
    """
    from xlmindic.config import idle_keys
    from xlmindic.config.study import build_study, geometry_table, study_name
    from xlmindic.launch import local
    from xlmindic.store.folder import RunFolder
    from xlmindic.study import builtin
    from xlmindic.study.in_memory import with_data_saved
    from xlmindic.study.milestone import Milestone
    from xlmindic.study.request import Request

    keep_freed_memory()
    if sum(each is not None for each in (seed, jobs, slurm)) > 1:
        raise XlmindicError("--seed, --jobs and --slurm are three ways to split a study. Choose one.")
    digest, run, overrides = None, None, as_names(overrides)
    if study is None:
        source, (table, run) = "the built-in study", builtin.builtin_table(as_name(out), overrides)
    elif isinstance(study, Mapping):
        source, table = "study", plain_table(with_data_saved(study))
    else:
        source, table = str(study), read_toml(str(study))
        digest = hashlib.sha256(as_path(source).read_bytes()).hexdigest()
    table = apply_overrides(table, overrides)
    if list(table) == ["geometry"]:  # such a file audits the models that it lists
        if (seed, jobs, slurm) != (None, None, None):
            raise XlmindicError(
                f"{source} is an audit, which is one job. Leave out --seed, --jobs and --slurm."
            )
        run_audit(**geometry_table(table, source), out=(out := out or "runs/geometry"), show=show)
        return StudyResults._of(out, ("geometry.csv", "report.html"))
    run, milestone = run or RunFolder(str(out or f"runs/{study_name(table, source)}")), Milestone.named(until)
    unsized = build_study(table, source, run.defaults)  # mistakes show before JAX is loaded
    unsized.choose_arms(arm, seed)
    if idle_keys.are_refused(run.defaults):  # the built-in study's own keys are not the user's to remove
        idle_keys.refuse_idle_keys(table if study else apply_overrides({}, overrides), unsized, source)
    with contextlib.nullcontext() if jobs is None else local.Machine(local.divide_machine(jobs)) as machine:
        from xlmindic.launch import in_order, side_by_side

        if study is None and "data" not in table:
            table = table | {"data": builtin.write_builtin_data(run)}
        identity = {"study_sha256": digest, "overrides": overrides}
        request = Request(table, source, milestone, arm, overwrite, profile, identity)
        config = request.sized_study(run)
        summary: Sequence[Block] | None
        if machine:
            summary = side_by_side.run_here(config, run, request, machine)
        elif slurm is not None:
            summary = side_by_side.submit(config, run, request, slurm)
        else:
            use_compilation_cache(run.compiled)
            summary = in_order.run_in_order(config, run, request, seed)
    show_blocks(summary or (), show)
    is_partial = summary is None or seed is not None or (arm and len(config.arms) > 1)
    return StudyResults._of(run.path, () if is_partial else milestone.outputs)


def adapt(
    model: Location,
    languages: str | Sequence[str],
    to: Location,
    *,
    data: Location | None = None,
    corpus: Any = None,
    parallel: Any = None,
    task: Any = None,
    pivot: str | None = None,
    minutes: float | None = None,
    teacher: Location | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    show: bool = False,
) -> pd.DataFrame:
    """Fits a published encoder to these languages and exports it. Gives each language before and after.

    It chooses a scheme for each script, and trims the vocabulary. It trains only for a budget of `minutes`.
    `corpus`, `parallel` and `task` may be paths or data in memory, and stand for those in the folder `data`.
    """
    from xlmindic.core.languages import find_language
    from xlmindic.ops.adapt.command import Adaptation
    from xlmindic.ops.adapt.outcome import COLUMNS
    from xlmindic.ops.evaluate import find_tasks
    from xlmindic.store.folder import RunFolder
    from xlmindic.study.in_memory import task_keys, with_data_saved

    keep_freed_memory()
    names = languages.split(",") if isinstance(languages, str) else languages
    codes = list(dict.fromkeys(find_language(name.strip()).code for name in names if name.strip()))
    shared: dict[str, Any] = {"languages": codes} | ({"data": str(data)} if data else {})
    if corpus is not None:
        shared["corpus"] = corpus if in_memory.is_in_memory(corpus) else {"sources": [{"path": str(corpus)}]}
    run, settings = RunFolder(str(out or f"runs/adapt-{as_path(str(to)).name}")), dict[str, Any]()
    if in_memory.is_in_memory(task):
        task, settings = "task", plain_table(task_keys({"path": task}, codes))
    found = find_tasks(as_names(task), settings, as_name(data), run.defaults, codes)[0] if task else None
    rows = Adaptation(
        source=str(model),
        shared=plain_table(with_data_saved(shared)),
        to=str(to),
        run=run,
        task=found,
        parallel=as_name(in_memory.save_parallel(parallel) if in_memory.is_in_memory(parallel) else parallel),
        pivot=pivot and find_language(pivot).code,
        minutes=minutes,
        teacher=as_name(teacher),
        overwrite=overwrite,
        run_study=run_study,
        show=functools.partial(show_blocks, show=show),
    ).carry_out()
    return as_frame(COLUMNS, rows)
