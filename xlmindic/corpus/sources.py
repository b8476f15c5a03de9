"""Find the files that a corpus source names."""

import difflib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec
import xxhash
from fsspec.implementations.local import LocalFileSystem

from xlmindic.config.corpus import Format, Source
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import TransientError, XlmindicError, raise_if_busy, suggest
from xlmindic.core.files import COMPRESSIONS, as_path, cache_folder
from xlmindic.core.languages import Language, lookup_language, other_spellings
from xlmindic.data import hub

_FORMATS: dict[str, Format] = {
    ".txt": "lines",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
}
_CHECKSUM_KEYS = ("blob_id", "crc32c", "ETag")  # as the Hub, Cloud Storage, and S3 or HTTP name theirs
_HASH_WHOLE_BELOW, _END_BYTES = 1 << 28, 1 << 16
# hi-sentences, and Leipzig's own names: hin_news_2020_10K-sentences, ben-in_web_2015_1M-sentences.
_SENTENCES = re.compile(r"(?:([a-z]{3})(?:[-_].*)?_\d+[km]|(.+))[-_]sentences", re.I)
_BESIDE_SENTENCES = re.compile(
    r"(|.+?[-_])(?:words|sources|meta|import|inv_so|inv_w|co_[ns]|sim_w_co|(?:words|sentences)_\w+)\..+", re.I
)
_WIKI = re.compile(r"(.+?)wiki(?:-.*)?")  # a dump's name, as in hiwiki-20240101


@dataclass(frozen=True)
class SourceFile:
    fs: fsspec.AbstractFileSystem
    path: str
    size: int | None
    checksum: str | None
    stamp: tuple[int, ...] = ()  # of a local file. Any write changes it
    recognised: Format | None = None  # from its beginning

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        """Without a URL's query, which may hold a secret."""
        return PurePosixPath(self.path if self.is_local else self.path.partition("?")[0]).name

    @property
    def compression(self) -> str | None:
        suffix = PurePosixPath(self.name.lower()).suffix
        return suffix if suffix in COMPRESSIONS else None

    @property
    def format(self) -> Format | None:
        return self.recognised or _FORMATS.get(PurePosixPath(self._unpacked_name).suffix)

    @property
    def is_named_by_wikiextractor(self) -> bool:
        return bool(re.fullmatch(r"wiki_\d+", self._unpacked_name))

    @property
    def _unpacked_name(self) -> str:
        return self.name.lower().removesuffix(self.compression or "")

    @property
    def language(self) -> Language | None:
        """The one that its whole name gives, up to the first dot."""
        return lookup_language(self.name.partition(".")[0])

    @property
    def leipzig_prefix(self) -> str | None:
        """What it shares with the file of sentences, if it is named as one of Leipzig's other files."""
        return match[1] if (match := _BESIDE_SENTENCES.fullmatch(self.name)) else None

    def has_changed(self) -> bool:
        """Since it was listed."""
        try:
            if self.is_local:
                return _stamp(self.fs, self.path) != self.stamp
            self.fs.invalidate_cache()
            info = self.fs.info(self.path)
        except FileNotFoundError:
            return True
        pairs = (self.size, info.get("size")), (self.checksum, _checksum(info))
        return any(then != now for then, now in pairs if None not in (then, now))

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path).partition("?")[0]


def source_files(source: Source, language: Language, data: str | None) -> list[SourceFile]:
    """The source's files for one language, in the order in which they are read."""
    if source.path:
        return find_files(_fill(source.path, language))
    if data:
        return _data_files(data, language)
    if not re.fullmatch(r"[0-9a-f]{40}", source.revision or ""):
        return _hub_files(source, language)
    # A commit's files never change, and a study's hundreds of jobs would each ask the Hub for them.
    name = fingerprint([source.hub, source.subset, source.split, source.revision, language])
    listing = Record(as_path(cache_folder()) / "listings" / f"{name}.json", "listing").once(
        lambda: {"files": [[str(each), each.size, each.checksum] for each in _hub_files(source, language)]}
    )
    found = ((fsspec.core.url_to_fs(url), size, checksum) for url, size, checksum in listing["files"])
    return [SourceFile(fs, path, size, checksum, _stamp(fs, path)) for (fs, path), size, checksum in found]


def find_files(pattern: str) -> list[SourceFile]:
    """One file, the files under a folder, or a glob's matches; local, or by fsspec URL."""
    try:
        fs, path = fsspec.core.url_to_fs(pattern)
        files = [
            SourceFile(fs, name, info.get("size"), _checksum(info), _stamp(fs, name))
            for name, info in sorted(_list(fs, path).items())
        ]
    except Exception as error:  # each file system has errors of its own
        raise_if_busy(error, pattern)
        raise XlmindicError(
            f"{pattern} cannot be listed ({error}). Check the path and your access."
        ) from None
    if not files:
        raise XlmindicError(f"no file matches {pattern}. Check the path.")
    return files


def _stamp(fs: fsspec.AbstractFileSystem, path: str) -> tuple[int, ...]:
    """A program can set a file's time of modification, but not its time of change."""
    if not isinstance(fs, LocalFileSystem):
        return ()
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _list(fs: fsspec.AbstractFileSystem, path: str) -> dict[str, dict[str, Any]]:
    if "*" not in path and fs.isfile(path):
        return {path: fs.info(path)}
    if "*" not in path and fs.isdir(path):
        root, found = path, fs.find(path, detail=True)
    else:
        root, found = re.split(r"[*?[]", path)[0].rpartition("/")[0], fs.glob(path, detail=True)
    # Hidden files and markers such as _SUCCESS hold no text.
    visible = {
        name: fs.info(os.path.realpath(name)) if info.get("islink") else info
        for name, info in found.items()
        if not re.search(r"/\.|/_[^/]*$", name.removeprefix(root))
    }
    return {name: info for name, info in visible.items() if info["type"] != "directory"}


def _checksum(info: dict[str, Any]) -> str | None:
    return next((str(info[key]) for key in _CHECKSUM_KEYS if info.get(key)), None)


def _fill(template: str, language: Language) -> str:
    values = {"language": language.code, "iso3": language.iso3, "script": language.script}

    def value(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise XlmindicError(f"{template}: {match[0]} is not a placeholder. {suggest(match[1], values)}")
        return values[match[1]]

    return re.sub(r"\{([^{}]*)\}", value, template)


def _data_files(data: str, language: Language) -> list[SourceFile]:
    files = [file for file, codes in data_folder(data) if codes[:1] == [language.code]]
    if not files:
        raise no_text(data, language)
    return files


def no_text(data: str, language: Language) -> XlmindicError:
    code = language.code
    return XlmindicError(
        f"{data}/corpus has no text in {language.name}. Add a file such as {code}.txt or {code}.jsonl.gz, "
        f"put its files, unpacked, in a folder {code}/, or leave the language out."
    )


def data_folder(data: str) -> list[tuple[SourceFile, list[str]]]:
    """Each file of DATA/corpus, with the languages that its name and then its folders give."""
    root = fsspec.core.url_to_fs(f"{data}/corpus")[1]
    return [(file, _languages_named(file, root)) for file in find_files(f"{data}/corpus")]


def _languages_named(file: SourceFile, root: str) -> list[str]:
    sentences = _SENTENCES.fullmatch(file.name.partition(".")[0])
    folders = list(PurePosixPath(file.path.removeprefix(root).lstrip("/")).parts[:-1])
    if file.is_named_by_wikiextractor and folders and re.fullmatch("[A-Z]{2}", folders[-1]):
        folders.pop()  # it counts AA, AB and so on, so AS is not Assamese
    names = [sentences[1] or sentences[2]] if sentences else []
    names += [dump[1] if (dump := _WIKI.fullmatch(folder)) else folder for folder in folders]
    return [language.code for language in (file.language, *map(lookup_language, names)) if language]


def _hub_files(source: Source, language: Language) -> list[SourceFile]:
    """`datasets` knows which files make up a subset. Reading them ourselves lets a run resume mid-file."""
    assert source.hub
    subset = source.subset and _fill(source.subset, language)
    title = f"the data set {source.hub}" + (f" ({subset})" if subset else "")
    try:
        with hub.fetching(source.hub, subset, "To use local text, set `data` or add [[corpus.sources]]."):
            splits = hub.open_subset(source.hub, subset, source.revision).config.data_files
    except TransientError:
        raise
    except XlmindicError:
        if subset != source.subset and (other := _other_subset(source, language)):
            return _hub_files(replace(source, subset=other), language)
        raise
    if not splits:  # `datasets` falls back on its cache when the Hub does not answer
        raise XlmindicError(f"the files of {title} cannot be listed. Check the network.")
    if source.split not in splits:
        raise XlmindicError(
            f"{title} has no split '{source.split}'. {suggest(source.split, map(str, splits))}"
        )
    return [file for url in splits[source.split] for file in find_files(url)]


def _other_subset(source: Source, language: Language) -> str | None:
    """Where the data set lacks the subset that the template gives, its own name for the language."""
    assert source.hub and source.subset
    try:
        names = hub.subset_names(source.hub, source.revision)
    except Exception:  # the caller reports why the data set does not open
        return None
    if (wanted := _fill(source.subset, language)) in names or names == ["default"]:
        return None
    found = sorted({_fill(source.subset, each) for each in other_spellings(language)} & set(names))
    if len(found) == 1:
        return found[0]
    remedy = 'hub = "allenai/c4", subset = "en"' if language.code == "en" else "its own subset or path"
    near = found or difflib.get_close_matches(wanted, names)
    raise XlmindicError(
        f"the data set {source.hub} has no subset {wanted} (nearest: {', '.join(near) or 'none'}). Keep "
        f"{language.name} out of that source's `languages`, and add a [[corpus.sources]] with "
        f'languages = ["{language.code}"] and {remedy}.'
    )


def is_identified_whole(files: list[SourceFile]) -> bool:
    """Whether `identify` reads all of them, and not only their ends."""
    return sum(file.size or 0 for file in files) < _HASH_WHOLE_BELOW


def identify(files: list[SourceFile]) -> str:
    """A digest that is the same for a copy of the files on another machine, and differs after an edit."""
    digest = xxhash.xxh3_64()
    whole = is_identified_whole(files)
    for file in files:
        digest.update(f"{file.name} {file.size} {file.checksum}".encode())
        if file.is_local:
            with Path(file.path).open("rb") as content:
                digest.update(content.read(_END_BYTES))
                if not whole:
                    content.seek(max((file.size or 0) - _END_BYTES, 0))
                while block := content.read(1 << 20):
                    digest.update(block)
    return digest.hexdigest()
