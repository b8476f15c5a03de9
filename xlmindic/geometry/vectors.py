"""A user's own sentence vectors, from an .npz file with an array for each language."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from xlmindic.core.checksums import checksum, fingerprint
from xlmindic.core.errors import XlmindicError, first_line
from xlmindic.core.files import as_path, is_file
from xlmindic.core.languages import lookup_language
from xlmindic.core.machine import memory_bytes
from xlmindic.data.parallel import Parallel
from xlmindic.models.foreign import Sizes

SUFFIX = ".npz"
_LAYOUT = (
    "Save it with np.savez(path, hi=..., bn=...), each as [sentences, width] or [layers, sentences, width]."
)


@dataclass(frozen=True, eq=False)
class Vectors:
    name: str
    arrays: dict[str, np.ndarray]  # by language, in order: [layers, sentences, width]
    identity: str
    pretrain_seed: None = None
    training_sizes: Mapping[str, int] = field(default_factory=dict)

    @property
    def config(self) -> Sizes:
        layers, _, width = next(iter(self.arrays.values())).shape
        return Sizes(layers - 1, width, 0)

    @property
    def rows(self) -> int:
        return next(iter(self.arrays.values())).shape[1]

    def numbered_rows(self) -> Parallel:
        """Stands for the sentences where they are not given."""
        return Parallel({code: list(map(str, range(self.rows))) for code in self.arrays})


def read_vectors(path: str, languages: Sequence[str] | None, rows: int | None) -> Vectors:
    stored = _read(path)
    names: dict[str, str] = {}
    for name in stored:
        if not (language := lookup_language(name)):
            raise XlmindicError(f"{path} has an array '{name[:40]}', which names no language. {_LAYOUT}")
        if names.setdefault(language.code, name) != name:
            raise XlmindicError(f"{path}: '{names[language.code]}' and '{name}' are one language. Keep one.")
    if missing := [code for code in languages or () if code not in names]:
        raise XlmindicError(f"{path} has no {', '.join(missing)}. Choose languages from: {', '.join(names)}.")
    arrays = {code: stored[names[code]] for code in sorted(languages or names)}
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) != 1 or len(min(shapes)) not in (2, 3) or 0 in min(shapes):
        found = ", ".join(f"{code} {list(array.shape)}" for code, array in list(arrays.items())[:12])
        raise XlmindicError(f"{path} needs arrays of one shape, and has {found or 'none'}. {_LAYOUT}")
    for code, array in arrays.items():
        if array.dtype.kind not in "fiu":
            raise XlmindicError(f"{path}: {code} holds {array.dtype}, not real numbers. Save it as float32.")
        with np.errstate(over="ignore"):
            arrays[code] = own = np.ascontiguousarray(
                array.reshape(-1, *array.shape[-2:])[:, :rows], np.float32
            )
        if len(bad := np.flatnonzero(~(np.isfinite(own).all(2) & own.any(2)).all(0))):
            raise XlmindicError(
                f"{path}: {len(bad):,} vector(s) of {code} are all 0 or not finite, from row {bad[0]} on. "
                "Take those rows out of every language."
            )
    return Vectors(
        path, arrays, fingerprint({code: [own.shape, checksum(own)] for code, own in arrays.items()})
    )


def _read(path: str) -> dict[str, np.ndarray]:
    if not is_file(as_path(path)):
        raise XlmindicError(f"There is no file {path}. Check the path.")
    try:
        with as_path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip
            if sum(each.file_size for each in archive.zip.infolist()) > memory_bytes() / 2:
                raise XlmindicError(
                    f"{path} would fill half of this machine's memory. Save fewer rows or layers."
                )
            return {name: np.asarray(array) for name, array in archive.items()}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise XlmindicError(f"{path} cannot be read ({first_line(error)}). {_LAYOUT}") from None
