"""Measure tokenizers on parallel sentences, or on text in one language."""

from collections.abc import Mapping, Sequence
from typing import Any

from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, is_file
from xlmindic.core.languages import find_language, lookup_language
from xlmindic.core.progress import warn
from xlmindic.corpus.lines import read_lines
from xlmindic.data import in_memory
from xlmindic.data.parallel import read_parallel
from xlmindic.data.tables import split_suffix
from xlmindic.report.page import Block
from xlmindic.report.text import fertility_records, fertility_summary
from xlmindic.text.legibility import script_fault
from xlmindic.tokenizer.base import Tokenizer
from xlmindic.tokenizer.fertility import measure
from xlmindic.tokenizer.losses import reading_warnings

MOST_LINES = 100_000  # of text in one language, unless more rows are asked for


def read_sentences(data: Any, languages: Sequence[str], rows: int | None) -> dict[str, list[str]]:
    if in_memory.is_table(data):
        return read_parallel(in_memory.save_parallel(data), languages, rows).sentences
    if isinstance(data, list | tuple) or in_memory.is_in_memory(data):
        return {_only_language(languages, "the texts"): in_memory.texts(data)[:rows]}
    stem, suffix, _ = split_suffix((path := as_path(str(data))).name)
    named = lookup_language(stem)
    is_text = suffix == ".txt" or (named and suffix in (".jsonl", ".parquet"))
    if not (is_file(path) and is_text) or languages[1:]:
        return read_parallel(str(data), languages, rows).sentences
    language = find_language(_only_language(languages or [named.code] if named else languages, str(data)))
    lines, most = list[str](), rows or MOST_LINES
    for line in filter(str.strip, read_lines([str(data)], language)):
        if len(lines) == most:
            if not rows:
                warn(f"only the first {most:,} lines of {data} are measured. For more, give --rows.")
            break
        lines.append(line)
    if fault := script_fault(lines, language.code) if lines else "is empty. Check the path.":
        raise XlmindicError(f"{data} {fault}")
    return {language.code: lines}


def _only_language(languages: Sequence[str], source: str) -> str:
    if len(languages) != 1:
        raise XlmindicError(f"{source}: text in one language needs its name. Give it, as in --languages hi.")
    return find_language(languages[0]).code


def measure_tokenizers(
    tokenizers: Mapping[str, Tokenizer], sentences: Mapping[str, Sequence[str]]
) -> tuple[list[dict[str, Any]], list[Block]]:
    """The rows of fertility.csv, and the tables for the terminal."""
    for name, tokenizer in tokenizers.items():
        for warning in reading_warnings(tokenizer, name, sentences):
            warn(warning)
    qualities = {name: measure(tokenizer, sentences) for name, tokenizer in tokenizers.items()}
    tables = (fertility_summary(name, tokenizers[name].vocab_size, own) for name, own in qualities.items())
    return list(fertility_records(qualities)), [block for own in tables for block in own]
