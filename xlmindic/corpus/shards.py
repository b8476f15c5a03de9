"""A tokenised corpus on disk, to be memory-mapped."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import filelock
import numpy as np
from upath import UPath

from xlmindic import progress
from xlmindic.errors import XlmindicError
from xlmindic.files import (
    AnyPath,
    as_path,
    atomic_write,
    cache_folder,
    fingerprint,
    local_path,
    read_manifest,
    write_manifest,
)

Split = Literal["train", "held_out"]
SPLITS: tuple[Split, ...] = ("train", "held_out")
KIND, VERSION, MANIFEST, UNIGRAMS = "token_corpus", 1, "manifest.json", "unigrams.bin"
INT64 = np.dtype("<i8")


def token_type(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4")


@dataclass(frozen=True)
class Shard:
    corpus: "TokenCorpus"
    name: str
    n_tokens: int
    n_documents: int
    n_characters: int  # of the normalised text, before any scheme

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The documents' ids end to end, with no special tokens, and the offset at which each one ends."""
        stem = self.corpus.folder / self.name
        return (
            _map(stem.with_suffix(".tokens"), token_type(self.corpus.vocab_size), self.n_tokens),
            _map(stem.with_suffix(".ends"), INT64, self.n_documents),
        )


class TokenCorpus:
    def __init__(self, folder: UPath, manifest: dict[str, Any]) -> None:
        self.languages: list[str] = list(manifest["languages"])
        self.vocab_size: int = manifest["vocab_size"]
        self._source, self._manifest = folder, manifest

    @classmethod
    def open(cls, folder: AnyPath) -> "TokenCorpus":
        """A remote folder is copied to this machine's cache when an array is first asked for."""
        return cls(as_path(folder), read_manifest(as_path(folder) / MANIFEST, KIND, VERSION))

    @functools.cached_property
    def folder(self) -> Path:
        return local_path(self._source) or _copy_here(self._source, self._manifest)

    def shards(self, language: str, split: Split) -> list[Shard]:
        return [
            Shard(
                self,
                f"{language}/{record['name']}",
                record["n_tokens"],
                record["n_documents"],
                record["n_characters"],
            )
            for record in self._manifest["languages"][language][split]
        ]

    def unigram_counts(self, language: str) -> np.ndarray:
        """How often each id occurs in the language's training text."""
        return np.array(_map(self.folder / language / UNIGRAMS, INT64, self.vocab_size))


def _map(path: Path, dtype: np.dtype, length: int) -> np.ndarray:
    if not path.is_file() or path.stat().st_size != length * dtype.itemsize:
        raise XlmindicError(
            f"{path} is missing or cut short. Copy it again, or delete {path.parents[1]} and rerun."
        )
    return np.memmap(path, dtype, mode="r")


def _copy_here(remote: UPath, manifest: dict[str, Any]) -> Path:
    # The manifest holds a digest of the inputs, so a stale copy never has this name.
    folder = cache_folder() / "shards" / fingerprint(manifest)
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        if missing := [name for name in _file_names(manifest) if not (folder / name).exists()]:
            with progress.track(f"Copying {remote}", len(missing), "files") as advance:
                for name in missing:
                    _download(remote / name, folder / name)
                    advance()
            write_manifest(folder / MANIFEST, KIND, VERSION, manifest)
    return folder


def _download(remote: UPath, local: Path) -> None:
    with remote.open("rb") as source, atomic_write(local) as copy:
        while block := source.read(1 << 25):
            copy.write(block)


def _file_names(manifest: dict[str, Any]) -> list[str]:
    return [f"{language}/{UNIGRAMS}" for language in manifest["languages"]] + [
        f"{language}/{record['name']}{suffix}"
        for language, splits in manifest["languages"].items()
        for split in SPLITS
        for record in splits[split]
        for suffix in (".tokens", ".ends")
    ]
