"""The one error that users are meant to see, and how it differs from a fault that may pass."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator


class XlmindicError(Exception):
    """Something the user can mend. The message names the file, line or key, and the remedy."""


class TransientError(XlmindicError):
    """Nothing to mend: the network, or another host, failed. The same command may succeed."""


class Unsupported(XlmindicError):
    """A sound model that none of our families computes."""


class Damaged(XlmindicError):
    """A file that we stored is not as we wrote it."""

    def __init__(self, path: object, remedy: str = "Restore it from a copy.") -> None:
        super().__init__(path, remedy)
        self.path, self.remedy = path, remedy

    def __str__(self) -> str:
        return f"{self.path} is damaged. {self.remedy}"


class Stopped(KeyboardInterrupt):
    """Work was asked to stop by a signal, and has saved its state. The same call resumes."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


_LASTING = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)
_LASTING_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP)
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded")
_OUT_OF_MEMORY = re.compile(r"(RESOURCE_EXHAUSTED|INTERNAL): .*(out of memory|allocat)", re.IGNORECASE)


def is_permanent(error: BaseException) -> bool:
    """Whether the same command would fail again until the user changes something."""
    if isinstance(error, XlmindicError):
        return not isinstance(error, TransientError)
    if is_out_of_memory(error) or is_disk_full(error):
        return True
    # gcsfs gives a 403 no class of its own.
    return isinstance(error, OSError) and (
        isinstance(error, _LASTING) or error.errno in _LASTING_NUMBERS or str(error).startswith("Forbidden")
    )


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Itself, and each error that led to it."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def raise_if_busy(error: BaseException, subject: str) -> None:
    """A server that limits requests, or fails, says nothing of whether the request was right."""
    for each in causes(error):
        status = getattr(getattr(each, "response", None), "status_code", None) or getattr(
            each, "status", None
        )
        if isinstance(status, int) and (status == 429 or status >= 500):
            why = "limits the rate of requests" if status == 429 else "has a fault"
            raise TransientError(
                f"{subject} cannot be read now: the server {why} (HTTP {status}). Wait a few minutes. "
                "The Hub allows more after `hf auth login`."
            ) from error


def is_disk_full(error: BaseException) -> bool:
    """Or its quota used up. A library that is written in C or Rust passes on only the words."""
    return any(_DISK_FULL.search(str(each)) for each in causes(error))


def is_out_of_memory(error: BaseException) -> bool:
    """On the host or on a device. JAX has no class for the second, and passes it on as several."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def is_expected(error: BaseException) -> bool:
    """Whether its message says all that there is to say, with no traceback."""
    return is_permanent(error) or isinstance(error, XlmindicError | OSError)


def explain(error: BaseException) -> str:
    if is_out_of_memory(error) and not isinstance(error, XlmindicError):
        remedy = "What was finished is kept. Use a smaller batch or model, or a larger machine."
        return f"out of memory ({first_line(error)}). {remedy}"
    if is_disk_full(error) and not isinstance(error, XlmindicError):
        return f"the disk is full ({first_line(error)}). What was finished is kept. Free some space."
    return str(error) or type(error).__name__


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or all of them when none is near."""
    names = sorted(choices)
    if nearest := difflib.get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."
