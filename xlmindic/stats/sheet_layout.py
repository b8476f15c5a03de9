"""What each column of a sheet of scores holds, decided once from its header and cells."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xlmindic.core.errors import XlmindicError
from xlmindic.core.languages import lookup_language
from xlmindic.data.tables import name_key
from xlmindic.stats.metric_names import metric_named

EXPECTED = "a column for the model, and scores under a metric's name, a language's or 'value'"
# Other headers that stand for a field of `Score`, where no column has the field's own name.
_SYNONYMS = {
    "arm": "model model_name models system systems system_name method approach encoder variant",
    "task": "dataset data_set datasets dataset_name task_name tasks benchmark",
    "language": "lang langs languages lang_code language_code lang_id target_language test_language locale",
    "metric": "measure metric_name",
    "seed": "random_seed seeds run run_id run_no run_number trial fold repeat",
    "value": "score result",
}
_SETTINGS = {
    "learning_rate": "lr learning_rate",
    "epochs": "epoch epochs num_epochs n_epochs num_train_epochs",
    "batch_size": "batch batch_size batchsize bs bsz train_batch_size per_device_train_batch_size",
    "steps": "steps max_steps",
    "warmup": "warmup warmup_ratio",
    "warmup_steps": "warmup_steps",
    "weight_decay": "wd weight_decay",
    "max_length": "max_length max_len max_seq_len max_seq_length seq_len",
    "dropout": "dropout",
    "optimizer": "optimizer optimiser",
}
_MEAN = r"avg|ave|average|mean|median|overall|all|total|macro|micro"
_SPREAD = r"std|stdev|stddev|stderr|sd|sem|deviation|variance|var|ci|delta|diff|δ"
_SUMMARY = re.compile(rf"((macro|micro|weighted)_)?({_MEAN}|{_SPREAD}|min|max|sum)(_dev|_all)?")
_RUN = re.compile(r"(?:seed|run|trial|fold)[\s_#=-]*(\d+)", re.IGNORECASE)
_PERCENT = re.compile(r"\s*[(\[]?\s*(in )?(%|\bpercent\b)\s*[)\]]?", re.IGNORECASE)
_EMPTY = re.compile(r"|[-–—?]+|n/?a|n\.a\.|nan|none|null|#n/a|#div/0!", re.IGNORECASE)
# Codes of Indonesian, Norwegian and Bosnian, and also headers of row numbers and of the batch size.
_COUNTS = ("id", "no", "bs")


@dataclass(frozen=True)
class Layout:
    """By each column's place in the header."""

    fields: dict[str, int]  # of `Score`
    scores: dict[int, dict[str, str]]  # with the fields that their header gives, such as the language
    settings: dict[str, int]  # of fine-tuning
    ignored: list[int]


def is_header(cells: Sequence[str]) -> bool:
    keys = set(map(_key, cells))
    named = [field for field, others in _SYNONYMS.items() if keys & {field, *others.split()}]
    has_scores = any(_is_metric(cell) or _language(cell) or _RUN.fullmatch(cell) for cell in cells)
    return len(named) >= 3 or ("arm" in named and len(named) + has_scores >= 2) or len(named) * has_scores > 1


def is_empty(cell: str) -> bool:
    return bool(_EMPTY.fullmatch(cell))


def is_summary(name: str) -> bool:
    """Of a row or column that is computed from the others."""
    return bool(_SUMMARY.fullmatch(_key(name)))


def without_percent(name: str) -> str:
    return _PERCENT.sub("", name).strip()


def run_number(cell: str) -> str:
    return match[1] if (match := _RUN.fullmatch(cell)) else cell


def find_layout(
    source: str, header: Sequence[str], rows: Sequence[Sequence[str]], own: Collection[str]
) -> Layout:
    """`own` are the names of the fields."""
    keys = list(map(_key, header))
    columns = [[cell for cell in column if not is_empty(cell)] for column in zip(*rows, strict=True)]
    fields = _fields(source, header, keys, own)
    if "arm" not in fields:
        raise XlmindicError(
            f"{source} has no column 'arm'. Head the models' names with arm, Model or System."
        )
    if "value" not in fields and "precision" in fields and _are_numbers(columns[fields["precision"]]):
        del fields["precision"]  # the metric, and not the type of the floats
    free = [at for at in range(len(header)) if at not in fields.values()]
    scores = {} if "language" in fields else _language_columns(header, columns, free)
    if "value" in fields and len(scores) > 1:  # beside the languages' scores, it can only sum them up
        free.append(fields.pop("value"))
    if "value" in fields:
        scores = {fields.pop("value"): {}}
    scores = scores or _other_score_columns(header, columns, free, fields)
    if not scores:
        raise XlmindicError(
            f"{source} has no column 'value', nor one named for a metric or a language. Give each run's "
            "score under such a header: a mean and its spread are not enough for a test."
        )
    _check_distinct(source, header, scores)
    settings = {name: at for at in free if at not in scores and (name := _setting(keys[at]))}
    ignored = [at for at in free if at not in scores and at not in settings.values() and columns[at]]
    return Layout(fields, scores, settings, ignored)


def _key(name: str) -> str:
    return re.sub(r"[\s_.#:*()-]+", "_", name_key(without_percent(name))).strip("_")


def _fields(source: str, header: Sequence[str], keys: Sequence[str], own: Collection[str]) -> dict[str, int]:
    fields = {}
    for field in own:
        exact = {field, {"language": "lang", "value": "score"}.get(field)}
        found = [at for at, key in enumerate(keys) if key in exact]
        found = found or [at for at, key in enumerate(keys) if key in _SYNONYMS.get(field, "").split()]
        if len(found) > 1:
            names = " and ".join(header[at] for at in found[:2])
            raise XlmindicError(f"{source} has two columns for '{field}', {names}. Remove or rename one.")
        if found:
            fields[field] = found[0]
    return fields


def _language_columns(
    header: Sequence[str], columns: Sequence[Sequence[str]], free: Sequence[int]
) -> dict[int, dict[str, str]]:
    found = {at: _language(header[at]) for at in free}
    return {
        at: given for at, given in found.items() if given and not _only_looks_like_code(header, columns, at)
    }


def _other_score_columns(
    header: Sequence[str], columns: Sequence[Sequence[str]], free: Sequence[int], fields: Collection[str]
) -> dict[int, dict[str, str]]:
    """Runs, or else metrics that are known by name, or else any columns of numbers."""
    matches = {at: _RUN.fullmatch(header[at]) for at in free if "seed" not in fields}
    if runs := {at: {"seed": match[1]} for at, match in matches.items() if match}:
        return runs
    free = [at for at in free if not re.search(rf"(^|_)({_SPREAD})($|_)", _key(header[at]))]
    others = [at for at in free if not (is_summary(header[at]) or _setting(_key(header[at])))]
    numbers = [at for at in others if _key(header[at]) not in _COUNTS and _are_numbers(columns[at])]
    metrics = [at for at in others if _is_metric(header[at])]
    unknown = [at for at in numbers if header[at] and not _key(header[at]).startswith("unnamed")]
    # An arrow on one name does not make its neighbours any less scores.
    if all(re.search("[↑↓]", header[at]) or metric_named(header[at]).has_two_readings for at in metrics):
        metrics = sorted({*metrics, *unknown})
    return {at: {"metric": header[at]} for at in metrics}


def _language(name: str) -> dict[str, str] | None:
    """What a header such as `hi`, `Hindi (%)` or `hi_f1` gives."""
    name = without_percent(name)
    if _is_metric(name) and (parts := re.fullmatch(r"(.+?)[\s_/(-]+([^\s_/(]+?)\)?", name)):
        for language, metric in (parts.groups(), parts.groups()[::-1]):
            if not _is_metric(language) and not is_summary(language) and lookup_language(language):
                return {"language": language, "metric": metric}
    is_language = lookup_language(name) and (name in ("sd", "min") or not is_summary(name))
    return {"language": name} if is_language and not _is_metric(name) else None


def _only_looks_like_code(header: Sequence[str], columns: Sequence[Sequence[str]], at: int) -> bool:
    key = _key(header[at])
    if key in ("sd", "min"):  # Sindhi and Minangkabau, unless they follow a mean
        return at > 0 and is_summary(header[at - 1]) and _key(header[at - 1]) not in ("sd", "min")
    if key in _COUNTS and all(cell.isdecimal() for cell in columns[at]):
        return any(re.fullmatch(r"\d*[.,]\d+ ?%?", cell) for column in columns for cell in column)
    return bool(columns[at]) and not any(re.match(r"\W*\d", cell) for cell in columns[at])


def _is_metric(name: str) -> bool:
    known = metric_named(name)
    return known.is_lower_better is not None or known.has_two_readings


def _setting(key: str) -> str | None:
    return next((name for name, spellings in _SETTINGS.items() if key in spellings.split()), None)


def _are_numbers(cells: Sequence[str]) -> bool:
    return bool(cells) and all(re.match(r"[-−+.,]?\d", cell) for cell in cells)


def _check_distinct(source: str, header: Sequence[str], scores: dict[int, dict[str, str]]) -> None:
    seen: dict[tuple, int] = {}
    for at, given in scores.items():
        language = lookup_language(given.get("language", ""))
        first = seen.setdefault((language, name_key(given.get("metric", "")), given.get("seed")), at)
        if first != at:
            raise XlmindicError(
                f"{source} has two columns for one score, {header[first]} and {header[at]}. "
                "Remove or rename one."
            )
