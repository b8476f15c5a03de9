"""Do one job, in a worker process or on a cluster's node."""

import contextlib
import dataclasses
import time
import traceback
from typing import Any

from xlmindic.core import progress
from xlmindic.core.accelerators import require_gpu
from xlmindic.core.errors import Stopped, explain, is_disk_full, is_expected, is_permanent
from xlmindic.core.hosts import is_leader, on_leader, together
from xlmindic.core.machine import keeping_all_memory, use_compilation_cache
from xlmindic.launch.job_records import JobRecord, free_reserve
from xlmindic.store.activity import Activity, reporting_activity
from xlmindic.store.folder import RunFolder
from xlmindic.store.input_copies import InputCopies
from xlmindic.store.locks import locked_jobs
from xlmindic.study.arm import ArmInputs
from xlmindic.study.graph import refuse_stale_results
from xlmindic.study.inputs import find_inputs
from xlmindic.study.milestone import Milestone
from xlmindic.study.request import Request
from xlmindic.study.stage import Job, Work, all_stages


def do_job(record: JobRecord) -> None:
    """Every host of the job calls this. However it ends, the record says so."""
    stored = record.stored.read()
    job, request = Job(**stored["job"]), Request(**stored["request"])

    def note(state: str, message: str = "", **more: Any) -> None:
        if is_leader():
            record.update(state, message, **more)

    try:
        with contextlib.ExitStack() as stack:
            on_leader(lambda: stack.enter_context(locked_jobs(record.run, job.arms, [job.name], wait=True)))
            note("running")
            if stored.get("needs_gpu"):
                together(require_gpu)
            started = time.monotonic()
            if job.on_accelerator:
                use_compilation_cache(record.run.compiled)
            _do(job, request, record.run, stack.enter_context(reporting_activity(record.run, job.arms)))
        note("done", seconds=time.monotonic() - started)
    except Stopped:
        note("cancelled", "It was stopped. What it had finished is kept.")
        raise
    except Exception as error:
        if is_disk_full(error):
            free_reserve(record.run)
        note("failed", explain(error), is_permanent=is_permanent(error))
        raise


def _do(job: Job, request: Request, run: RunFolder, activity: Activity) -> None:
    study, stage = request.study(run.defaults), all_stages().get(job.kind)

    def read_arms() -> list[ArmInputs]:
        """With only the inputs that this job reads. The command that began the jobs told how all are read."""
        chosen = {name: study.arms[name] for name in job.arms}
        if job.task:
            chosen = {
                name: dataclasses.replace(arm, tasks={job.task: arm.tasks[job.task]})
                for name, arm in chosen.items()
            }
        with progress.silence():
            reads = stage.reads if stage else None
            return find_inputs(chosen, InputCopies(run), request.milestone, study.arms, reads)

    work = Work(job, request, study, run, read_arms)
    if not stage:  # the study's last job
        with activity.doing("", Milestone.report):
            _conclude(work)
        return
    with activity.doing(job.arms[0], *stage.title(job)), keeping_all_memory():
        if job.on_accelerator:
            together(lambda: stage.check_machine(work.arms))
        stage.run(work)


def _conclude(work: Work) -> None:
    from xlmindic.launch.ends import conclude  # no other job waits for the report's libraries
    from xlmindic.report.terminal import print_blocks

    refuse_stale_results(work.arms, work.request.milestone)
    print_blocks(conclude(work.study, work.arms, work.request))


def log_failure(error: Exception) -> None:
    progress.say(explain(error) if is_expected(error) else "".join(traceback.format_exception(error)))
