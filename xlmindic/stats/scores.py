"""Scores, from our scores.csv or anyone's sheet."""

import base64
import csv
import dataclasses
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlmindic.config.training import DTYPES
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import AnyPath, as_path, unquote_cell, write_csv
from xlmindic.core.languages import lookup_language
from xlmindic.core.progress import warn
from xlmindic.core.words import some_of
from xlmindic.data.in_memory import is_table, records
from xlmindic.data.tables import name_key, read_table, read_text
from xlmindic.stats.metric_names import metric_named
from xlmindic.stats.sheet_layout import EXPECTED, is_empty, is_header
from xlmindic.stats.sheet_numbers import read_number
from xlmindic.stats.sheets import Entry, read_sheet


@dataclass(frozen=True)
class Score:
    arm: str
    task: str
    language: str
    metric: str
    pretrain_seed: int | None
    seed: int | None  # None for a task that is not fine-tuned
    value: float
    protocol: str = ""
    split: str = "test"
    chance: float | None = None  # what the majority class, or a blind guess, scores
    examples: int | None = None
    truncated: int | None = None
    overlap: int | None = None  # test examples whose text is also in the training data
    outcomes: str = ""  # with no fine-tuning: which examples were right, for an interval over examples
    precision: str = ""  # that the model was fine-tuned and scored in, where that is known
    unknown: float | None = None  # the share of the test text's tokens that the tokenizer does not know
    corpus_overlap: int | None = None  # test examples whose text is also in the pretraining corpus
    recipe: str = ""  # the fine-tuning settings, as "key=value key=value"
    # Where `value` is of the unseen examples alone: their count, and the score on the whole split.
    unseen_examples: int | None = None
    published_value: float | None = None
    classes_predicted: int | None = None  # how many different labels it gave
    influence: str = ""  # of each example on `value`, packed

    @property
    def has_too_few_examples(self) -> bool:
        """Once those that were seen are left out."""
        unseen = self.unseen_examples
        return unseen is not None and unseen < min(FEWEST_EXAMPLES, self.examples or 0)


COLUMNS = [field.name for field in dataclasses.fields(Score)]
GRID_SUFFIX = "_grid"  # in a recipe, after a key whose value was the best on dev of those listed
Row = Mapping[str, Any]
FEWEST_EXAMPLES = 30
_FIRST_COLUMNS = COLUMNS.index("outcomes") + 1  # that every release has written
_WHOLE_NUMBERS = ["seed", "examples", "truncated", "overlap", "corpus_overlap"]
_WHOLE_NUMBERS += ["unseen_examples", "classes_predicted"]


def write_scores(path: AnyPath, scores: Iterable[Score]) -> None:
    write_csv(path, COLUMNS, map(vars, scores))


def update_scores(path: AnyPath, scores: Sequence[Score]) -> None:
    """Add to a file of ours, in place of its rows of the same model, task, protocol and language."""
    replaced = ("arm", "pretrain_seed", "task", "protocol", "language")
    if lost := update_rows(path, COLUMNS, list(map(vars, scores)), replaced):
        languages = some_of(list(dict.fromkeys(row["language"] for row in lost)))
        warn(
            f"{path}: {len(lost):,} earlier score(s) of {lost[0]['arm']} on {lost[0]['task']} in {languages} "
            "are replaced, as the model, the data or the settings differ. To keep both, give each its --arm."
        )


def update_rows(
    path: AnyPath, columns: list[str], rows: Sequence[Row], replaced: Sequence[str], also: Sequence[Row] = ()
) -> list[dict[str, str]]:
    """Add to a file of ours, in place of its rows that agree with a new one in the columns `replaced`.

    Those that agree with one of `also` go too. It gives the rows whose value is gone.
    """

    def key(row: Row, names: Iterable[str] = replaced) -> tuple[str, ...]:
        return tuple(name_key("" if row.get(name) is None else str(row[name])) for name in names)

    old = []
    if as_path(path).exists():
        reader = csv.DictReader(io.StringIO(read_text(path)), restval="")
        # A file from before a column was added lacks it.
        header = list(reader.fieldnames or ())
        if not set(columns[:_FIRST_COLUMNS]) <= set(header) <= set(columns):
            raise XlmindicError(
                f"{path} has other columns than this command writes. Move it, or choose another folder."
            )
        old = [{column: unquote_cell(row.get(column, "")) for column in columns} for row in reader]
    new, whole = set(map(key, [*rows, *also])), [*replaced, "metric", "seed", "value", "recipe"]
    if (kept := [row for row in old if key(row) not in new]) != old or rows:
        write_csv(path, columns, [*kept, *rows])
    written = {key(row, whole) for row in rows}
    return [row for row in old if key(row) in new and key(row, whole) not in written]


def read_scores(paths: Sequence[AnyPath]) -> list[Score]:
    return read_sheets(paths)[0]


def read_sheets(sources: Sequence[Any]) -> tuple[list[Score], list[str]]:
    """The scores of files and DataFrames, and for each of them a paragraph on how it was read."""
    entries, accounts = [], []
    for number, source in enumerate(sources, 1):
        name = "the DataFrame" if len(sources) == 1 else f"DataFrame {number}"
        table = _frame_rows(source, name) if is_table(source) else _file_rows(str(source))
        found, account = read_sheet(*table, COLUMNS)
        entries += found
        accounts.append(account)
    return _distinct(entries), accounts


def _file_rows(path: str) -> tuple[str, list[str], dict[str, list[str]]]:
    table = read_table(path, is_header, EXPECTED)
    return path, table.header, {f"line {n}": row for n, row in table.by_line().items()}


def _frame_rows(frame: Any, name: str) -> tuple[str, list[str], dict[str, list[str]]]:
    """A named index, such as `pivot` leaves, is read as columns."""
    if not hasattr(frame, "itertuples"):
        import pandas as pd

        frame = pd.DataFrame([row for _, row in records(frame, name)])
    if frame.empty:
        raise XlmindicError(f"{name} has no scores. Give rows with {EXPECTED}.")
    if named := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(named)
    header = [" ".join(map(str, each if isinstance(each, tuple) else [each])).strip() for each in frame]
    rows = (list(map(_text, row)) for row in frame.itertuples(index=False, name=None))
    return name, header, {f"row {number}": row for number, row in enumerate(rows, 1) if any(row)}


def _text(value: Any) -> str:
    is_missing = not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")
    return "" if is_missing else str(value).strip()


def _distinct(entries: Iterable[Entry]) -> list[Score]:
    """A run that appears twice is refused, because it would count as two.

    `Uniscript` and `uniscript` are one arm, under the spelling that came first.
    """
    places: dict[tuple, str] = {}
    arms: dict[str, str] = {}
    tasks: dict[str, str] = {}
    scores = []
    for entry in entries:
        arm = arms.setdefault(name_key(entry.cells["arm"]), entry.cells["arm"])
        task = tasks.setdefault(name_key(entry.cells["task"]), entry.cells["task"])
        score = _score(arm, task, entry)
        run = (arm, task, score.language, score.metric, score.protocol)
        if (key := (*run, score.split, score.pretrain_seed, score.seed)) in places:
            raise XlmindicError(
                f"{entry.place} repeats the arm, task, language, metric and seeds of {places[key]}. Remove "
                "one, or tell them apart: two runs by a seed column, and two models or tasks by their names."
            )
        places[key] = entry.place
        scores.append(score)
    return scores


def _score(arm: str, task: str, entry: Entry) -> Score:
    row, place = entry.cells, entry.place
    language = lookup_language(row["language"])
    precision = row.get("precision", "").lower()
    return Score(
        arm=arm,
        task=task,
        language=language.code if language else row["language"],
        metric=row["metric"],
        value=entry.value,
        protocol=row.get("protocol", "").lower(),
        split=row.get("split", "").lower() or "test",
        chance=_like_value(entry, "chance"),
        published_value=_like_value(entry, "published_value"),
        influence=row.get("influence", ""),
        outcomes=row.get("outcomes", ""),
        precision=precision if precision in DTYPES else "",  # in another's table it may be the metric
        unknown=_fraction(row["unknown"], "unknown", place) if row.get("unknown") else None,
        recipe=row["recipe"],
        pretrain_seed=_whole_number(row.get("pretrain_seed", ""), "pretrain_seed", place),
        **{name: _whole_number(row[name], name, place) for name in _WHOLE_NUMBERS if name in row},
    )


def _like_value(entry: Entry, name: str) -> float | None:
    """In the unit of its score."""
    if name not in entry.cells or is_empty(cell := entry.cells[name]):
        return None
    read = _fraction if metric_named(entry.cells["metric"]).is_fraction else read_number
    return read(cell, name, entry.place, entry.in_percent)


def _fraction(cell: str, name: str, place: str, in_percent: bool = False) -> float:
    if abs(value := read_number(cell, name, place, in_percent)) > 1:
        raise XlmindicError(
            f"{place}: {name} is {cell!r}, not a fraction. Write 85.3 percent as 0.853 or 85.3%."
        )
    return value


def _whole_number(cell: str, name: str, place: str) -> int | None:
    if cell.isdecimal() and len(cell) < 20:
        return int(cell)
    if is_empty(cell):
        return None
    if not (match := re.fullmatch(r"(-?\d{1,20}|\d{1,3}(?:[,. \u00a0\u202f]\d{3})+)(?:[.,]0{1,2})?", cell)):
        raise XlmindicError(f"{place}: {name} is {cell!r}. It must be a whole number, or empty.")
    return int(re.sub(r"[^\d-]", "", match[1]))


_CELL = re.compile(r"v1:(\w+):(\d{1,9}):((?:[\w-]{4})*(?:[\w-]{2}==|[\w-]{3}=)?)", re.ASCII)


def pack_outcomes(examples: str, right: Sequence[bool]) -> str:
    """`examples` is a fingerprint of the test set, so that only like is paired with like."""
    return f"v1:{examples}:{len(right)}:{base64.urlsafe_b64encode(np.packbits(right).tobytes()).decode()}"


def unpack_outcomes(cell: str) -> tuple[str, np.ndarray] | None:
    """The fingerprint and a flag for each example, or None for a cell that is empty or cut short."""
    if not (match := _CELL.fullmatch(cell)):
        return None
    bits = np.unpackbits(np.frombuffer(base64.urlsafe_b64decode(match[3]), np.uint8))
    return (match[1], bits[: int(match[2])].astype(bool)) if len(bits) >= int(match[2]) else None
