"""Stopping on a signal, even where a library swallows the exception."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import Any

from xlmindic.core.errors import Stopped, causes

_AGAIN_SECONDS = 0.2


@contextlib.contextmanager
def stopping_on(number: int) -> Iterator[None]:
    """Raises Stopped in the main thread, and again and again until it is on its way out.

    Python drops an exception that is raised in a finaliser or a garbage collector's callback, as JAX's is.
    """
    is_received, hook, handlers = False, sys.unraisablehook, dict[int, Any]()

    def stop(received: int, _frame: Any) -> None:
        nonlocal is_received
        if not is_received:
            is_received, handlers[signal.SIGALRM] = True, signal.signal(signal.SIGALRM, stop)
            signal.setitimer(signal.ITIMER_REAL, _AGAIN_SECONDS, _AGAIN_SECONDS)
        is_leaving = any(isinstance(each, KeyboardInterrupt) for each in causes(sys.exception()))
        if received == signal.SIGINT or not is_leaving:  # a second Ctrl-C cuts the tidying short
            raise Stopped(number)

    sys.unraisablehook = lambda dropped: None if dropped.exc_type is Stopped else hook(dropped)
    if (before := signal.getsignal(number)) != signal.SIG_IGN:  # as it is under nohup
        handlers[number] = before
        signal.signal(number, stop)
    try:
        yield
    except Exception as error:
        if is_received:  # an extension that is being imported turns it into an ImportError
            raise Stopped(number) from error
        raise
    finally:
        if is_received:
            signal.setitimer(signal.ITIMER_REAL, 0)
        sys.unraisablehook = hook
        for each, handler in handlers.items():
            signal.signal(each, handler)
