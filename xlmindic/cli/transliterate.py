"""`xlmindic transliterate` and `xlmindic fit-romanisation`."""

import functools
import lzma
import os
import signal
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

import typer

import xlmindic
from xlmindic.cli.study import option
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, decompressed
from xlmindic.text.back import to_script, warning_of_typed_text
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.schemes import NAMES
from xlmindic.text.streams import bounded_lines, convert_field, decode

_STANDARD_INPUT = "-"


def transliterate(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="UTF-8 text, compressed or not. With none, standard input."),
    ] = None,
    scheme: Annotated[
        list[str] | None,
        option(
            "NAME", f"{', '.join(NAMES)}, or a table file. Repeat it to combine schemes. [default: iso15919]"
        ),
    ] = None,
    to: Annotated[
        str | None,
        option("SCRIPT_OR_LANGUAGE", "Turn ISO 15919 into this Brahmic script, or this language's spelling."),
    ] = None,
    romanisation: Annotated[
        str | None, option("DIR", "Restore text as people type it, with a model from fit-romanisation.")
    ] = None,
    keep_english: Annotated[
        bool, typer.Option("--keep-english", help="With --romanisation, leave English words as they are.")
    ] = False,
    field: Annotated[str | None, option("KEY", "Read JSON Lines, and convert only this field.")] = None,
    report: Annotated[
        bool, typer.Option("--report", help="Tell, on standard error, what was left and which words collide.")
    ] = False,
) -> None:
    """Transliterate text to standard output, line for line."""
    from xlmindic.text.findings import Findings

    pipeline = Pipeline(scheme or ["iso15919"])
    if report and (to is not None or romanisation):
        raise XlmindicError("--report tells of a scheme, and --to reverses one. Leave one out.")
    findings, recut = Findings(pipeline) if report else None, pipeline.recut
    convert: Callable[[str], str]
    if romanisation is not None:
        model, recut = xlmindic.load_romanisation(romanisation, keep_english), bounded_lines
        convert = functools.partial(
            xlmindic.transliterate, scheme=scheme or "iso15919", to=to, romanisation=model
        )
        convert("")  # it checks the options, though the input be empty
    elif keep_english:
        raise XlmindicError("--keep-english needs a model. Add --romanisation DIR.")
    else:
        convert = (findings or pipeline) if to is None else warning_of_typed_text(to_script(to, pipeline))
    inputs = [_pieces(name) for name in files or [_STANDARD_INPUT]]
    _write(
        map(convert, recut(pieces)) if field is None else convert_field(pieces, field, convert, name)
        for name, pieces in inputs
    )
    if findings:
        print(*findings.lines(), sep="\n", file=sys.stderr)


def fit_romanisation(
    language: Annotated[str, option("CODE", "The language, such as hi.", "--language")],
    corpus: Annotated[list[str], option("FILE", "Its text, in its own script. Repeatable.")],
    out: Annotated[str, option("DIR", "The folder for the model.")],
    lexicon: Annotated[
        list[str] | None,
        option("FILE", "Words with people's spellings, as Dakshina or Aksharantar has them. Repeatable."),
    ] = None,
    english: Annotated[
        list[str] | None, option("FILE", "English text, for --keep-english to know its words. Repeatable.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model in --out.")] = False,
) -> None:
    """Fit a model of how people type a language in Latin letters."""
    texts, in_english = ([as_path(name) for name in names or ()] for names in (corpus, english))
    xlmindic.fit_romanisation(
        language, texts, out, lexicon=lexicon, english=in_english or None, overwrite=overwrite, show=True
    )


def _pieces(name: str) -> tuple[str, Iterator[str]]:
    """The input's name for messages, and its text. A missing file is reported before any is read."""
    if name == _STANDARD_INPUT:
        return "standard input", decode(sys.stdin.buffer, "standard input")  # type: ignore[arg-type]
    if not as_path(name).exists() or as_path(name).is_dir():
        raise XlmindicError(f"{name} is not a file. Check the path, or pipe text in.")
    return name, _read(name)


def _read(name: str) -> Iterator[str]:
    path = as_path(name)
    try:
        with path.open("rb") as stored:
            yield from decode(decompressed(stored, path.suffix), name)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise XlmindicError(f"{name} cannot be read to its end ({error}). Restore it from a copy.") from None


def _write(outputs: Iterable[Iterable[str]]) -> None:
    """Each piece at once, as UTF-8 whatever the locale. Each input starts on a line of its own."""
    out, last = sys.stdout.buffer, "\n"
    try:
        for pieces in outputs:
            if not last.endswith("\n"):
                out.write(b"\n")
                last = "\n"
            for last in pieces:
                out.write(last.encode(errors="backslashreplace"))  # a lone surrogate, as JSON spells it
                out.flush()
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())
        raise typer.Exit(128 + signal.SIGPIPE) from None
