"""Train and audit multilingual encoders, in their own scripts or in a shared one."""

from importlib.metadata import version

from xlmindic.errors import XlmindicError

__version__ = version("xlmindic")
__all__ = ["XlmindicError", "__version__"]
