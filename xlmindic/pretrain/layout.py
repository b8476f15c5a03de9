"""What pretraining leaves in a model's folder, for readers that load neither JAX nor Orbax."""

import contextlib
from typing import Any

from upath import UPath

from xlmindic.core import progress
from xlmindic.core.checksums import verified_json
from xlmindic.core.files import AnyPath, as_path, is_file, local_path

LOG, CHECKPOINTS = "log.jsonl", "checkpoints"
COMMITTED = "commit_success.txt"  # the last file that Orbax writes in a checkpoint

LogEntry = dict[str, Any]


def saved_steps(folder: UPath) -> list[int]:
    """Latest first. Orbax renames a local checkpoint once it is whole, and in a bucket adds a file."""
    paths = (
        folder.glob("*") if local_path(folder) else (path.parent for path in folder.glob(f"*/{COMMITTED}"))
    )
    return sorted((int(path.name) for path in paths if path.name.isdecimal()), reverse=True)


def parse_log(content: bytes) -> tuple[list[LogEntry], int]:
    """The sound lines, and how many others there are."""
    lines, values = [line for line in content.split(b"\n") if line.strip()], []
    for line in lines:
        with contextlib.suppress(ValueError):
            values.append(verified_json(line))
    entries = [each for each in values if isinstance(each, dict) and "step" in each]
    return entries, len(lines) - len(entries)


def read_log(folder: AnyPath, last_step: int | None = None) -> list[LogEntry]:
    """Damaged lines are left out, with a warning. `last_step` is where a finished model's log should end."""
    if not is_file(path := as_path(folder) / LOG):
        return []
    entries, damaged = parse_log(path.read_bytes())
    if damaged:
        progress.warn(f"{path} is damaged, and {damaged:,} line(s) are left out. The model is not affected.")
    elif last_step and (not entries or entries[-1]["step"] < last_step):
        progress.warn(f"{path} is damaged: it ends before step {last_step:,}. The model is not affected.")
    return entries
