"""Train and audit multilingual encoders, in their own scripts or in a shared one."""

from importlib.metadata import version

from xlmindic.api.measures import audit, compare, evaluate, fertility
from xlmindic.api.models import Model, export, load
from xlmindic.api.studies import StudyResults, adapt, open_run, run_study
from xlmindic.api.text import (
    Romanisation,
    fit_romanisation,
    load_romanisation,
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
