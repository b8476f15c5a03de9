"""FLORES and XNLI from the Hub. `flores:OWNER/NAME` reads another repository of the same layout."""

from collections.abc import Sequence
from typing import Any

from xlmindic.errors import XlmindicError
from xlmindic.languages import find_language

KNOWN_SETS = {"flores": "openlanguagedata/flores_plus", "xnli": "facebook/xnli"}
_FLORES_PLUS_NAMES = {"zho_Hans": "cmn_Hans", "zho_Hant": "cmn_Hant"}


def read_known_set(source: str, languages: Sequence[str] | None) -> dict[str, list[str]]:
    name, _, repository = source.partition(":")
    read = _flores if name.lower() == "flores" else _xnli
    return read(repository or KNOWN_SETS[name.lower()], languages)


def _flores(repository: str, languages: Sequence[str] | None) -> dict[str, list[str]]:
    """The devtest split, aligned by sentence id."""
    if not languages:
        raise XlmindicError(
            "FLORES has over 200 languages. Name the ones you want, as in --languages hi,bn,en."
        )
    by_id = {}
    for code in languages:
        subset = find_language(code).flores_code
        rows = _load(repository, _FLORES_PLUS_NAMES.get(subset, subset), "devtest", ["id", "text"])
        by_id[code] = {int(row["id"]): row["text"] for row in rows}
    ids = sorted(set().union(*by_id.values()))
    return {code: [texts.get(number) or "" for number in ids] for code, texts in by_id.items()}


def _xnli(repository: str, languages: Sequence[str] | None) -> dict[str, list[str]]:
    """The premises that people translated. Each stands three times in the set, and once here."""
    premises = {
        row["premise"]["en"]: row["premise"]
        for split in ("validation", "test")
        for row in _load(repository, "all_languages", split, ["premise"])
    }.values()
    return {code: [premise[code] or "" for premise in premises] for code in next(iter(premises))}


def _load(repository: str, subset: str, split: str, columns: list[str]) -> list[dict[str, Any]]:
    import datasets

    try:
        # Streaming fetches this split alone; XNLI's training split is gigabytes.
        return list(
            datasets.load_dataset(repository, subset, split=split, streaming=True).select_columns(columns)
        )
    except Exception as error:  # `datasets` raises many kinds
        raise XlmindicError(
            f"The data set {repository} ({subset}, {split}) cannot be read: {str(error)[:300].strip()}\n"
            "Check the network; for a gated set, accept its terms and run `hf auth login`. "
            "Or give the path of a local copy."
        ) from None
