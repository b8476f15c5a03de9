"""The `xlmindic` command.

Each command's module imports the heavy libraries inside its function, so that `--help` is instant.
"""

import logging
import os
import signal
import sys
import traceback
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from xlmindic import __version__
from xlmindic.cli import adapt, hardware, launch, measure, runs, study, transliterate
from xlmindic.core.errors import Stopped, explain, is_expected, is_permanent
from xlmindic.core.signals import stopping_on


class _Commands(TyperGroup):
    """Exits with the status of the signal that stopped the work. Typer would take each for Ctrl-C."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Stopped as stopped:
            raise typer.Exit(128 + stopped.signal) from None


app = typer.Typer(
    cls=_Commands,
    help="Does one script make a better multilingual encoder, and does it treat its languages equally?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=study.StudyCommand)(study.study)
app.command(hidden=True)(study.job)
app.command(hidden=True)(study.feed)
for command in (
    study.pretrain,
    runs.status,
    runs.cancel,
    runs.clean,
    transliterate.transliterate,
    transliterate.fit_romanisation,
    measure.fertility,
    hardware.plan,
    hardware.doctor,
    measure.evaluate,
    measure.compare,
    measure.geometry,
    adapt.adapt,
    study.export,
):
    app.command()(command)
app.add_typer(launch.app, name="launch")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"xlmindic {__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")


@app.callback()
def _options(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    # gcsfs logs a traceback for each error that it also raises, which in an outage buries all else.
    logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)
    try:
        with stopping_on(signal.SIGINT):
            app()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        _fail(error)


def _fail(error: Exception) -> NoReturn:
    """Status 1 says that the user must mend something, and 75 that the same command may yet succeed."""
    if not is_expected(error):
        traceback.print_exception(error)
    form = "error: {}" if is_permanent(error) else "interrupted: {}\nThe same command resumes."
    print(form.format(explain(error)), file=sys.stderr)
    code = 1 if is_permanent(error) else os.EX_TEMPFAIL
    hosts = sys.modules.get("xlmindic.core.hosts")
    if hosts and hosts.leave_hosts():
        sys.stdout.flush()
        os._exit(code)  # JAX's own exit would wait five minutes for hosts that are not coming
    sys.exit(code)
