"""A tokenised corpus on disk, to be memory-mapped."""

import contextlib
import ctypes
import functools
import mmap
import shutil
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from upath import UPath

from xlmindic.core import progress
from xlmindic.core.checksums import checksum
from xlmindic.core.done import Record
from xlmindic.core.errors import Damaged
from xlmindic.core.files import AnyPath, as_path, atomic_write, local_path
from xlmindic.corpus.blocks import SUM, Blocks, count_blocks

T = TypeVar("T")
SplitName = Literal["train", "held_out"]
SPLITS: tuple[SplitName, ...] = ("train", "held_out")
UNIGRAMS = "unigrams.bin"
SHARD_SUFFIXES = (".tokens", ".ends", ".sums")
_MOST_MAPPED = 8_192  # shards of three files each; Linux allows a process about 65,000 maps
_VERIFIED_WHOLE_BELOW = 1 << 19  # tokens. It takes less time than mapping the shard does
INT64 = np.dtype("<i8")
_LIBC = ctypes.CDLL(None)


def token_type(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4")


class MappedShard(NamedTuple):
    """Nothing in it is to be trusted until `verify` has passed it."""

    tokens: np.ndarray
    ends: memoryview  # which is quicker to index than an array
    blocks: tuple[Blocks, Blocks] | None  # None for a shard that has no checksums

    def verify(self, start: int, stop: int, first_document: int, after_documents: int) -> None:
        if self.blocks:
            self.blocks[0].verify(start, stop)
            self.blocks[1].verify(first_document, after_documents)

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        self.verify(0, len(self.tokens), 0, len(self.ends))
        return self.tokens, np.asarray(self.ends)


@dataclass(frozen=True)
class Shard:
    corpus: "TokenCorpus"
    name: str
    n_tokens: int
    n_documents: int
    n_characters: int  # of the normalised text, before any scheme

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The documents' ids end to end, with no special tokens, and the offset at which each one ends."""
        return self.read(MappedShard.whole)

    def read(self, reader: Callable[..., T], *arguments: Any) -> T:
        """What `reader` takes from the mapped shard. On damage, that is mended and it reads again."""
        try:
            return reader(self.corpus.mapped(self), *arguments)
        except Damaged:
            return self.corpus.mended(
                list(self.files()), lambda: reader(self.corpus.mapped(self), *arguments)
            )

    def files(self) -> dict[str, tuple[np.dtype, int]]:
        """The type and number of each file's items."""
        files = {
            f"{self.name}.tokens": (token_type(self.corpus.vocab_size), self.n_tokens),
            f"{self.name}.ends": (INT64, self.n_documents),
        }
        if f"{self.name}.sums" in self.corpus.checksums:
            blocks = sum(count_blocks(dtype.itemsize * length) for dtype, length in files.values())
            files[f"{self.name}.sums"] = SUM, blocks
        return files

    def map(self) -> MappedShard:
        tokens, ends, *sums = (self.corpus.array(name, *items) for name, items in self.files().items())
        blocks = None
        if sums:
            of_tokens, of_ends = np.split(sums[0], [count_blocks(tokens.nbytes)])
            blocks = (
                Blocks(tokens, of_tokens, f"{self.name}.tokens"),
                Blocks(ends, of_ends, f"{self.name}.ends"),
            )
        mapped = MappedShard(tokens, ends.data, blocks)
        if self.n_tokens < _VERIFIED_WHOLE_BELOW:
            mapped.whole()
        return mapped


class TokenCorpus:
    def __init__(self, folder: UPath, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest = folder, manifest
        self.languages: list[str] = list(manifest["languages"])
        self.vocab_size: int = manifest["vocab_size"]
        self.checksums: dict[str, str] = manifest["checksums"]  # of the sums and the unigrams
        self.copy: Path | None = None  # of a remote folder, on this machine. It may lack files
        self.remake: Callable[[str], None] | None = None  # writes the named file again, and its shard
        self.mapped = functools.lru_cache(_MOST_MAPPED)(Shard.map)
        self._in_memory: dict[str, bytes] = {}
        self._mending = threading.RLock()

    @staticmethod
    def record(folder: AnyPath) -> Record:
        remedy = "Run the study again: the shards are encoded again from the cleaned text."
        return Record(as_path(folder) / "manifest.json", "token_corpus", remedy=remedy)

    @staticmethod
    def is_freed(folder: AnyPath) -> bool:
        """Whether `free_shards` has taken the token files, and left the record."""
        return freed_record(folder).exists()

    @classmethod
    def open(cls, folder: AnyPath) -> "TokenCorpus":
        return cls(as_path(folder), cls.record(folder).read())

    def shards(self, language: str, split: SplitName) -> list[Shard]:
        listed = self.manifest["languages"][language][split]
        return [Shard(self, **shard | {"name": f"{language}/{shard['name']}"}) for shard in listed]

    def unigram_counts(self, language: str) -> np.ndarray:
        """How often each id occurs in the language's training text."""
        name = f"{language}/{UNIGRAMS}"

        def read() -> np.ndarray:
            counts = np.array(self.array(name, INT64, self.vocab_size))
            if self.checksums.get(name) not in (None, checksum(counts)):
                raise Damaged(name)
            return counts

        try:
            return read()
        except Damaged:
            return self.mended([name], read)

    def file_sizes(self) -> dict[str, int]:
        sizes = {f"{language}/{UNIGRAMS}": self.vocab_size * INT64.itemsize for language in self.languages}
        for language in self.languages:
            for shard in (shard for split in SPLITS for shard in self.shards(language, split)):
                sizes |= {name: dtype.itemsize * length for name, (dtype, length) in shard.files().items()}
        return sizes

    @property
    def stored_bytes(self) -> int:
        return sum(self.file_sizes().values())

    def array(self, name: str, dtype: np.dtype, length: int) -> np.ndarray:
        """Mapped where the file is on this machine's disk. Only its size is checked."""
        folder = self.copy or local_path(self.folder)
        try:
            if folder and (folder / name).exists():
                content = _map(folder / name)
            else:
                content = self._in_memory.get(name) or (self.folder / name).read_bytes()
            if len(array := np.frombuffer(content, dtype)) == length:
                return array
        except (FileNotFoundError, ValueError):
            pass
        raise Damaged(name)

    def mended(self, names: Sequence[str], read: Callable[[], T]) -> T:
        """`read` has found these files damaged. Any host may mend them, as all would write the same bytes."""
        with self._mending:
            self.mapped.cache_clear()  # another thread may have mended them
            try:
                return read()
            except Damaged as damage:
                name = str(damage.path)
            path = self.folder / name
            if self.copy:
                self._refresh(names)
                with contextlib.suppress(Damaged):
                    found = read()
                    progress.warn_from_any_host(f"{self.copy / name} was damaged, and has been copied again.")
                    return found
            if self.remake:
                progress.warn_from_any_host(f"{path} is damaged, and is made again from the cleaned text.")
                self.remake(name)
                self._refresh(names)
                with contextlib.suppress(Damaged):
                    return read()
            raise Damaged(path, encoding_remedy(self.folder))

    def _refresh(self, names: Sequence[str]) -> None:
        self.mapped.cache_clear()
        for name in names if self.copy else ():
            (self.keep_in_memory if name in self._in_memory else self.download)(name)

    def download(self, name: str) -> None:
        """A file that the folder lacks is left for its reader to find."""
        assert self.copy
        with (
            contextlib.suppress(FileNotFoundError),
            (self.folder / name).open("rb") as source,
            atomic_write(self.copy / name) as copy,
        ):
            shutil.copyfileobj(source, copy, 1 << 25)

    def keep_in_memory(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._in_memory[name] = (self.folder / name).read_bytes()

    def release(self) -> None:
        self.mapped.cache_clear()
        self._in_memory.clear()
        self.copy = None


def encoding_remedy(folder: UPath) -> str:
    return f"Restore it from a copy, or delete {folder} and run the study again: the checkpoints stay."


def _map(path: Path) -> Any:
    """Unlike Python's, Arrow's map keeps no file open. A large corpus would pass the limit of 1,024."""
    import pyarrow

    with pyarrow.memory_map(str(path)) as file:
        content = file.read_buffer()
    # A row reads a kilobyte from anywhere. Without this, the system reads megabytes round it.
    _LIBC.madvise(ctypes.c_void_p(content.address), ctypes.c_size_t(content.size), mmap.MADV_RANDOM)
    return content


def freed_record(folder: AnyPath) -> Record:
    return Record(as_path(folder) / "freed.json", "freed_shards")


def free_shards(folder: UPath) -> None:
    """Deletes the token files, which can be encoded again. The manifest stays, for the report."""
    freed_record(folder).write()
    if paths := [path.path for path in folder.glob("*/*") if path.suffix in SHARD_SUFFIXES]:
        folder.fs.rm(paths)
