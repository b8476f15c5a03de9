"""The command that adapts a published encoder."""

from typing import Annotated

import typer

import xlmindic
from xlmindic.cli.study import option


def adapt(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A Hub id, or a transformers folder.")],
    languages: Annotated[str, option("CODES", "Those that it must read, such as hi,mr,pa,bn.")],
    to: Annotated[str, option("DIR", "The folder to export it to.")],
    data: Annotated[
        str | None,
        option(
            "DIR",
            "A folder with corpus/, and perhaps parallel/ and tasks/, in place of the Hub.",
        ),
    ] = None,
    corpus: Annotated[
        str | None, option("FILES", "Text in each language, such as 'text/{language}.txt'.")
    ] = None,
    parallel: Annotated[str | None, option("PATH", "Parallel sentences to choose on.")] = None,
    task: Annotated[str | None, option("NAME", "A preset or a folder, on whose dev split to choose.")] = None,
    pivot: Annotated[str | None, option("CODE", "The language that the others are compared with.")] = None,
    minutes: Annotated[float | None, option("N", "Train it too, for about so long.")] = None,
    teacher: Annotated[
        str | None, option("MODEL", "With --minutes: a sentence encoder to distil from.", "--teacher")
    ] = None,
    out: Annotated[str | None, option("DIR", "The run folder. By default runs/adapt-NAME.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier adaptation's model.")
    ] = False,
) -> None:
    """Fit a published encoder to your languages: choose schemes, trim it, and export it."""
    xlmindic.adapt(
        model,
        languages,
        to,
        data=data,
        corpus=corpus,
        parallel=parallel,
        task=task,
        pivot=pivot,
        minutes=minutes,
        teacher=teacher,
        out=out,
        overwrite=overwrite,
        show=True,
    )
