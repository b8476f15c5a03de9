"""Train and audit multilingual encoders, in their own scripts or in a shared one."""

from importlib.metadata import version

from xlmindic.api import (
    Model,
    Romanisation,
    StudyResults,
    adapt,
    audit,
    compare,
    evaluate,
    export,
    fertility,
    fit_romanisation,
    load,
    load_romanisation,
    open_run,
    run_study,
    transliterate,
    transliterate_stream,
)
from xlmindic.core.errors import XlmindicError

__version__ = version("xlmindic")
__all__ = [
    "Model",
    "Romanisation",
    "StudyResults",
    "XlmindicError",
    "__version__",
    "adapt",
    "audit",
    "compare",
    "evaluate",
    "export",
    "fertility",
    "fit_romanisation",
    "load",
    "load_romanisation",
    "open_run",
    "run_study",
    "transliterate",
    "transliterate_stream",
]
