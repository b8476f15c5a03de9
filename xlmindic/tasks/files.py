"""Which file holds which language and split: in a folder, or in the cache's copy of a Hub data set."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from upath import UPath

from xlmindic.core.checksums import file_checksum, fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, atomic_write, cache_folder, is_file, is_folder, write_text
from xlmindic.core.languages import MULTIPLE, Language, lookup_language
from xlmindic.core.progress import warn
from xlmindic.core.words import some_of
from xlmindic.data import hub
from xlmindic.data.in_memory import named_labels
from xlmindic.data.tables import split_suffix
from xlmindic.tasks.formats import SECOND_SUFFIXES, SUFFIXES

SPLITS = ("train", "dev", "test")
_SPLITS = {"train": "train", "dev": "dev", "val": "dev", "valid": "dev", "validation": "dev", "test": "test"}
SPLIT_WORDS = _SPLITS | {"training": "train", "development": "dev", "devel": "dev", "testing": "test"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\0-\x7f]+")
_NOT_DATA = re.compile(r"readme.*|licen[cs]e.*|citation|requirements|dataset_(infos?|dict)", re.IGNORECASE)
_TREEBANK = re.compile(r"([a-z]{2,3})_\w+-ud-\w+")
_LAYOUT = "A task is a folder of LANG/train.csv, LANG/dev.csv and LANG/test.csv, or TSV, JSON Lines or CoNLL."

Files = dict[str, dict[str, UPath]]  # by language, then split


class _Named(NamedTuple):
    split: str
    language: Language | None
    is_plain: bool  # its name has nothing but these two


def find_files(folder: UPath, prefix: str, language: str | None = None) -> Files:
    """Takes `LANG/train.csv`, `LANG/NAME_train.csv`, `train.LANG.csv` and `PREFIX.LANG/train.csv`.

    `LANG.json` and `NAME.LANG.json` are test sets. `language` is that of files whose name and folder give
    none. Without it they are listed under MULTIPLE, and must have a column of languages.
    """
    if not is_folder(folder):
        raise XlmindicError(f"{folder} is not a folder. {_LAYOUT}")
    found: dict[tuple[str, str], dict[UPath, bool]] = {}
    unread = []
    for path in _walk(folder, prefix):
        if named := _parse_name(path):
            code = _language(path, named, folder, language) or MULTIPLE
            is_plain = named.is_plain and (not named.language or code.startswith(named.language.code))
            found.setdefault((code, named.split), {})[path] = is_plain
        elif _may_hold_data(path):
            unread.append(path)
    if {code for code, _ in found} != {MULTIPLE}:  # beside others, such a name may be a script's output
        for key in [key for key, paths in found.items() if key[0] == MULTIPLE and not any(paths.values())]:
            unread += found.pop(key)
    if unread:
        names = some_of([str(path).removeprefix(str(folder)).lstrip("/") for path in unread], 20)
        warn(f"{folder}: not read, for want of one split and a language in the name: {names}.")
    files: Files = {}
    for (code, split), paths in sorted(found.items()):
        files.setdefault(code, {})[split] = _only_one(paths)
    if not files:
        raise XlmindicError(f"{folder} holds no files of the task '{prefix}'. {_LAYOUT}")
    return files


def _walk(folder: UPath, prefix: str) -> Iterator[UPath]:
    entries = _visible(folder)
    begins = f"{prefix.lower()}."
    own = [entry for entry in entries if is_folder(entry) and entry.name.lower().startswith(begins)]
    # Folders named TASK.LANG hold several tasks side by side, and only this task's are read.
    for entry in own or entries:
        if is_file(entry):
            yield entry
        elif own or "." not in entry.name:
            yield from _visible(entry)


def _may_hold_data(path: UPath) -> bool:
    stem, suffix, _ = split_suffix(path.name)
    is_table = suffix and suffix in (*SUFFIXES, *SECOND_SUFFIXES, ".xls", ".ods", ".arrow", ".zip")
    return is_folder(path) or bool(is_table and not _NOT_DATA.fullmatch(stem))


def _visible(folder: UPath) -> list[UPath]:
    return sorted((path for path in folder.iterdir() if path.name[0] not in ".~_"), key=str)


def _parse_name(path: UPath) -> _Named | None:
    stem, suffix, _ = split_suffix(path.name)
    words = [word for word in _WORD.finditer(stem) if word[0].lower() in SPLIT_WORDS]
    if is_folder(path) or len(splits := {SPLIT_WORDS[word[0].lower()] for word in words}) > 1:
        return None
    if not splits:
        language = lookup_language(stem.rpartition(".")[2]) if suffix in (".json", ".jsonl") else None
        return _Named("test", language, "." not in stem) if language else None
    if treebank := _TREEBANK.fullmatch(stem):
        return _Named(splits.pop(), lookup_language(treebank[1], any_code=True), False)
    rest = f"{stem[: words[0].start()]} {stem[words[0].end() :]}".strip("-_. ")
    language = lookup_language(rest)
    is_readable = suffix in (*SUFFIXES, *SECOND_SUFFIXES)
    if (not rest or (language and (is_readable or language.family))) and words[0][0].lower() in _SPLITS:
        return _Named(splits.pop(), language, True)
    # Beside other words, such as `new` and `tok`, a language must be common, or have its script or name.
    parts = re.findall(
        r"[A-Za-z]{2,3}[_-][A-Z][a-z]{3}\b|[A-Za-z]+", re.sub(r"(?<=[A-Z][a-z]{3})_", " ", rest)
    )
    languages = {own for part in parts if (own := lookup_language(part)) and (own.family or len(part) > 3)}
    language = languages.pop() if len(languages) == 1 else language
    return _Named(splits.pop(), language, False) if is_readable else None


def _language(path: UPath, named: _Named, top: UPath, otherwise: str | None) -> str | None:
    own = named.language
    around = lookup_language(path.parent.name.rpartition(".")[2], any_code=path.parent != top)
    if own and around and (path.parent != top or around.family):
        # A folder hi_Latn says more than hi_train.csv does, and train_new.csv in it is not in Newari.
        adds_script = around.code.startswith(f"{own.code}_")
        own = None if adds_script or not named.is_plain or not (own.family or "_" in own.code) else own
    if found := own or around:
        return found.code
    return otherwise if path.parent == top else None


def _only_one(paths: dict[UPath, bool]) -> UPath:
    """Each comes with whether it is plainly named. That one wins, unless it is packed or a workbook."""
    ranks = {}
    for path, is_plain in paths.items():
        _, suffix, compression = split_suffix(path.name)
        if suffix in (*SUFFIXES, *SECOND_SUFFIXES):
            ranks[path] = not is_plain or bool(compression) or suffix in SECOND_SUFFIXES
    if not ranks:
        raise XlmindicError(
            f"{next(iter(paths))} is not in a format that can be read. Save it as 'CSV UTF-8'."
        )
    best, *others = sorted(ranks, key=ranks.__getitem__)
    if others and ranks[best] == ranks[others[0]]:
        raise XlmindicError(f"{best} and {others[0]} are the same split. Move one away, or join them.")
    if others:
        warn(f"{best} is read, and not {', '.join(path.name for path in others)} beside it.")
    return best


def fetch_files(dataset: str, prefix: str, languages: Sequence[str] | None, revision: str | None) -> Files:
    """Those `languages` that the data set has, in subsets named LANG or PREFIX.LANG, as JSON Lines."""
    folder = as_path(cache_folder()) / "tasks" / fingerprint([dataset, prefix])
    folder = folder / revision if revision else folder

    def cached(record: Record, fetch: Callable[[], dict]) -> dict:
        if as_path(dataset).is_dir() or not record.is_whole():  # a local data set may have changed
            record.write(**fetch())
        return record.read()

    def splits(code: str) -> dict[str, UPath]:
        record = Record(folder / code / "splits.json", "task-splits")
        copied = cached(record, lambda: _copy_subset(dataset, revision, subsets[code], folder / code))
        return {split: folder / code / f"{split}.jsonl" for split in copied["splits"]}

    listing = Record(folder / "subsets.json", "task-subsets")
    subsets = cached(listing, lambda: _list_subsets(dataset, revision, prefix))["subsets"]
    return {code: splits(code) for code in sorted(subsets) if languages is None or code in languages}


def _list_subsets(dataset: str, revision: str | None, prefix: str) -> dict:
    with hub.fetching(dataset):
        names = hub.subset_names(dataset, revision)
    subsets: dict[str, str] = {}
    for name in names:
        spelling = name.removeprefix(f"{prefix}.")
        found = lookup_language(spelling, any_code=spelling not in ("all", "raw"))
        # Of two subsets in one language, the one that has its own code wins.
        if found and (found.code not in subsets or spelling in (found.code, found.iso3, found.flores_code)):
            subsets[found.code] = name
    if not subsets:
        raise XlmindicError(
            f"'{dataset}' has no subset named LANG or {prefix}.LANG, only {', '.join(names[:8])}. "
            "Save it as a folder of LANG/train.csv and LANG/test.csv."
        )
    return {"subsets": subsets}


def _copy_subset(dataset: str, revision: str | None, subset: str, folder: UPath) -> dict:
    with hub.fetching(dataset, subset):
        loaded = hub.open_subset(dataset, subset, revision).as_streaming_dataset()
    splits = {_SPLITS[name]: rows for name, rows in loaded.items() if name in _SPLITS}
    for split, rows in splits.items():
        with atomic_write(folder / f"{split}.jsonl") as file, hub.fetching(dataset, subset):
            for row in named_labels(rows):
                file.write(json.dumps(row, ensure_ascii=False, default=str).encode() + b"\n")
    checksums = {f"{split}.jsonl": file_checksum(folder / f"{split}.jsonl") for split in splits}
    return {"dataset": dataset, "splits": list(splits), "checksums": checksums}


def pair_files(sentences: Mapping[str, list[str]], target: str) -> Files:
    """Parallel sentences as a test set for each other language, with their translations, in the cache."""
    files = {}
    for code in sorted(sentences.keys() - {target}):
        pairs = list(zip(sentences[code], sentences[target], strict=True))
        path = as_path(cache_folder()) / "tasks" / fingerprint(pairs) / code / "test.jsonl"
        write_text(
            path, "".join(json.dumps({"text": text, "translation": other}) + "\n" for text, other in pairs)
        )
        files[code] = {"test": path}
    return files


def has_split_files(folder: UPath, prefix: str) -> bool:
    return is_folder(folder) and any(map(_parse_name, _walk(folder, prefix)))
