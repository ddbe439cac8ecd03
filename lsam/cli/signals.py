"""SIGTERM and SIGHUP end a command as Ctrl-C does, so that it deletes its copies of the user's table."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

CLEAN_UP_SECONDS = 10.0
RESEND_SECONDS = 0.01

# The latest signal and its time. The exception cannot carry them, since Ray raises one of its own instead.
_received: list[tuple[int, float]] = []


def interrupted_status() -> int:
    """What a shell reports for the signal behind a KeyboardInterrupt."""
    return 128 + _latest_signal()


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """A signal that is being ignored, as SIGHUP is under nohup, stays ignored."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP) if is_main}
    for number, handler in before.items():
        if handler != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    hook = sys.unraisablehook
    if is_main:
        sys.unraisablehook = partial(_resend, hook)
    try:
        yield
    finally:
        if is_main:
            sys.unraisablehook = hook
        for number, handler in before.items() if not _received else ():
            signal.signal(number, handler or signal.SIG_DFL)


def _latest_signal() -> int:
    return _received[-1][0] if _received else signal.SIGINT


def _resend(hook: Callable[[Any], object], unraisable: Any) -> None:
    """Python drops an exception raised in a finalizer, so a signal that lands in one is sent again."""
    if unraisable.exc_type is not KeyboardInterrupt:
        hook(unraisable)
        return
    if _received:
        _received[-1] = (_latest_signal(), -math.inf)  # No clean-up has begun.
    threading.Timer(
        RESEND_SECONDS, signal.pthread_kill, (threading.main_thread().ident, _latest_signal())
    ).start()


def _interrupt(number: int, frame: Any) -> None:
    # A closing terminal sends several, which must not cut the clean-up short.
    if not _received or time.monotonic() - _received[-1][1] > CLEAN_UP_SECONDS:
        _received.append((number, time.monotonic()))
        raise KeyboardInterrupt
