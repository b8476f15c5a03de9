"""Put an export in its folder, so that after a kill at any moment the same command finishes the job."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from upath import UPath

from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import PARTIAL, AnyPath, as_path, atomic_write, write_bytes
from xlmindic.hub.files import files_in
from xlmindic.hub.sentence_modules import MODULES

_UNFINISHED = ".xlmindic-unfinished"


def check_destination(folder: AnyPath, overwrite: bool) -> None:
    path = as_path(folder)
    if path.is_file():
        raise XlmindicError(f"{folder} is a file. Name a folder.")
    names = [each.name for each in _listed(path) if not PARTIAL.fullmatch(each.name)]
    if names and not overwrite and _UNFINISHED not in names:
        raise XlmindicError(f"{folder} is not empty. Name a new folder, or add --overwrite.")


@contextlib.contextmanager
def staging_folder(folder: AnyPath) -> Iterator[Path]:
    """A temporary one that is named after the destination, so that it replaces what a killed export left."""
    name = fingerprint([os.getuid(), str(as_path(folder).absolute())])
    staged = Path(tempfile.gettempdir(), f"xlmindic-export-{name}")
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir(mode=0o700)
    try:
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def move_into_place(staged: Path, folder: AnyPath) -> None:
    """config.json goes last, so a folder that was cut off does not load as a mixture of two models."""
    folder = as_path(folder)
    write_bytes(folder / _UNFINISHED, b"")
    for path in _listed(folder):
        if path.name in ("config.json", MODULES) or PARTIAL.fullmatch(path.name):
            path.unlink()
    for name, own in sorted(files_in(staged).items(), key=lambda each: each[0] == "config.json"):
        with own.open("rb") as source, atomic_write(folder / name) as target:
            shutil.copyfileobj(source, target)


def mark_finished(folder: AnyPath) -> None:
    """From here on, another export to it needs --overwrite."""
    (as_path(folder) / _UNFINISHED).unlink()


def _listed(folder: UPath) -> list[UPath]:
    return list(folder.iterdir()) if folder.is_dir() else []
