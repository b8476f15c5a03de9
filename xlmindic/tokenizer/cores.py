"""How many cores this process should keep busy."""

import multiprocessing
import os


def usable_cores() -> int:
    """All that the process may run on, but one in a worker, whose siblings have the rest."""
    if multiprocessing.parent_process():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
