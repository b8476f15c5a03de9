"""Where IndicXTREME's data lies on the Hub, and its rows in our columns.

Most of these data sets are scripts, which `datasets` no longer runs, so their files are read directly.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.checksums import file_checksum, fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, atomic_write, cache_folder
from xlmindic.data import hub
from xlmindic.data.hub import Revisions
from xlmindic.tasks.columns import LABEL, Column
from xlmindic.tasks.files import Files
from xlmindic.tasks.formats import open_table

Row = dict[str, Any]
_AS_PARQUET = "refs/convert/parquet"  # the branch in which the Hub keeps what a script gave
_NLI = ("entailment", "neutral", "contradiction")
_SLOT = re.compile(r"\[([^\]:]+):([^\]]*)\]")
_LOCALES = {"en": "US", "bn": "BD", "hi": "IN", "kn": "IN", "ml": "IN", "ta": "IN", "te": "IN", "ur": "PK"}
_ELEVEN = "as bn gu hi kn ml mr or pa ta te"


@dataclass(frozen=True)
class Source:
    dataset: str
    languages: str
    files: Mapping[str, str]  # each split's pattern, which may hold {code} and {locale}
    convert: Callable[[Row], Row | None]  # None leaves the row out, as the benchmark does
    branch: str | None = None


def _columns(*names: str) -> Callable[[Row], Row]:
    return lambda row: {name: row[name] for name in names}


def _stars(row: Row) -> Row | None:
    """Its labels are the stars less one. Three stars are neither."""
    return (
        {"text": row["text"], "label": "positive" if row["label"] > 2 else "negative"}
        if row["label"] != 2
        else None
    )


def _review(row: Row) -> Row:
    return {"text": row["INDIC REVIEW"], "label": row["LABEL"]}


def _inference(row: Row) -> Row:
    label = _NLI[row["label"]] if row["label"] in range(len(_NLI)) else row["label"]
    return {"premise": row["premise"], "hypothesis": row["hypothesis"], "label": label}


def _social_iqa(row: Row) -> Row:
    options = [row[f"answer{letter}"] for letter in "ABC"]
    right = dict(zip("123", options, strict=True))[str(row["label"]).strip()]
    return {"premise": row["context"], "question": row["question"], "options": options, "label": right}


def _intent(row: Row) -> Row:
    return {"text": row["utt"], "label": row["intent"]}


def _slots(row: Row) -> Row:
    """From `wake me at [time : five am]`."""
    parts, tagged = _SLOT.split(row["annot_utt"]), list[tuple[str, str]]()
    for outside, slot, inside in zip(parts[::3], [*parts[1::3], ""], [*parts[2::3], ""], strict=True):
        tagged += [(word, "O") for word in outside.split()]
        tagged += [(word, f"{'I' if at else 'B'}-{slot.strip()}") for at, word in enumerate(inside.split())]
    return {"tokens": [word for word, _ in tagged], "tags": [tag for _, tag in tagged]}


def _english(dataset: str, pattern: str, convert: Callable, branch: str | None = None) -> Source:
    files = {"train": pattern.replace("SPLIT", "train"), "dev": pattern.replace("SPLIT", "validation")}
    return Source(dataset, "en", files, convert, branch)


def _massive(convert: Callable) -> list[Source]:
    dataset, languages = "AmazonScience/massive", " ".join(sorted(_LOCALES.keys() - {"en"}))
    test = Source(dataset, languages, {"test": "{locale}/test/*.parquet"}, convert, _AS_PARQUET)
    return [_english(dataset, "en-US/SPLIT/*.parquet", convert, _AS_PARQUET), test]


_PAIR, _ENTITIES = _columns("sentence1", "sentence2", "label"), _columns("tokens", "ner_tags")
_COPA = _columns("premise", "question", "choice1", "choice2", "label")
SOURCES = {
    "indicsentiment": [
        _english("SetFit/amazon_reviews_multi_en", "SPLIT.jsonl", _stars),
        Source("ai4bharat/IndicSentiment", f"{_ELEVEN} ur", {"test": "data/test/{code}.json"}, _review),
    ],
    "indicxnli": [
        _english("facebook/xnli", "en/SPLIT-*.parquet", _inference),
        Source("Divyanshu/indicxnli", _ELEVEN, {"test": "forward/test/xnli_{code}.json"}, _inference),
        Source("facebook/xnli", "ur", {"test": "ur/test-*.parquet"}, _inference),
    ],
    "indiccopa": [
        _english("allenai/social_i_qa", "default/SPLIT/*.parquet", _social_iqa, _AS_PARQUET),
        Source(
            "ai4bharat/IndicCOPA",
            f"{_ELEVEN} gom mai ne sa sat ur",
            {"test": "data/test.{code}.jsonl"},
            _COPA,
        ),
    ],
    "indicxparaphrase": [
        _english("google-research-datasets/paws-x", "en/SPLIT-*.parquet", _PAIR),
        Source(
            "ai4bharat/IndicXParaphrase", "as bn gu hi kn ml mr or pa te", {"test": "data/{code}.tsv"}, _PAIR
        ),
    ],
    "indicqa": [
        _english("rajpurkar/squad", "plain_text/SPLIT-*.parquet", _columns("context", "question", "answers")),
        Source("ai4bharat/IndicQA", _ELEVEN, {"test": "data/indicqa.{code}.json"}, _columns("paragraphs")),
    ],
    "naamapadam": [
        _english("unimelb-nlp/wikiann", "en/SPLIT-*.parquet", _ENTITIES),
        Source("ai4bharat/naamapadam", _ELEVEN, {"test": "{code}/test/*.parquet"}, _ENTITIES, _AS_PARQUET),
    ],
    "massive-intent": _massive(_intent),
    "massive-slots": _massive(_slots),
}


def fetch_sources(
    sources: Sequence[Source], languages: Sequence[str] | None, revision: Revisions | None
) -> Files:
    """Those `languages` that they have, as JSON Lines in the cache."""
    files: Files = {}
    for source in sources:
        codes = [code for code in source.languages.split() if languages is None or code in languages]
        commit = revision(source.dataset, source.branch) if revision and codes else source.branch
        for code in codes:
            files[code] = {split: _copy(source, commit, code, split) for split in source.files}
    return dict(sorted(files.items()))


def _copy(source: Source, commit: str | None, code: str, split: str) -> Any:
    pattern = source.files[split].format(code=code, locale=f"{code}-{_LOCALES.get(code)}")
    name = fingerprint([source.dataset, commit, pattern, source.convert.__name__])
    folder = as_path(cache_folder()) / "tasks" / name / code
    path, record = folder / f"{split}.jsonl", Record(folder / "split.json", "task-split")
    if Path(source.dataset).is_dir() or not record.is_whole():  # a local copy may have changed
        record.undo()
        with atomic_write(path) as file:
            for row in _converted(source, commit, pattern):
                file.write(json.dumps(row).encode() + b"\n")
        record.write(dataset=source.dataset, checksums={path.name: file_checksum(path)})
    return path


def _converted(source: Source, commit: str | None, pattern: str) -> Iterator[Row]:
    with hub.fetching(source.dataset):
        paths = hub.matching_files(source.dataset, pattern, commit)
        tables = [open_table(path, TaskConfig(), [(Column("sentence1"), LABEL)]) for path in paths]
    if not tables:
        raise _changed(f"{source.dataset} has no {pattern}")
    for path, table in zip(paths, tables, strict=True):
        broken = [fault.number for fault in table.faults] + list(table.unclosed)
        broken += [number for number, cells in table.rows if any(cells[len(table.header) :])]
        if broken:
            raise _changed(f"{path}, {table.unit} {min(broken)} cannot be read")
        for number, cells in table.rows:
            try:
                row = source.convert(
                    dict.fromkeys(table.header) | dict(zip(table.header, cells, strict=False))
                )
            except (LookupError, TypeError) as error:
                raise _changed(f"{path}, {table.unit} {number} is not as expected ({error!r})") from None
            yield from filter(None, [row])


def _changed(problem: str) -> XlmindicError:
    return XlmindicError(
        f"{problem}. The data set's layout may have changed. Save the task as a folder of en/train.jsonl and "
        "LANG/test.jsonl, and give its `path`."
    )
