"""SIGTERM and SIGHUP end a command as Ctrl-C does, so that it deletes its copies of the user's table."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

CLEAN_UP_SECONDS = 10.0

# The latest signal and its time. The exception cannot carry them, since Ray raises one of its own instead.
_received: list[tuple[int, float]] = []


def interrupted_status() -> int:
    """What a shell reports for the signal behind a KeyboardInterrupt."""
    return 128 + (_received[-1][0] if _received else signal.SIGINT)


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """A signal that is being ignored, as SIGHUP is under nohup, stays ignored."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP) if is_main}
    for number, handler in before.items():
        if handler != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        yield
    finally:
        for number, handler in before.items() if not _received else ():
            signal.signal(number, handler or signal.SIG_DFL)


def _interrupt(number: int, frame: Any) -> None:
    # A closing terminal sends several, which must not cut the clean-up short.
    if not _received or time.monotonic() - _received[-1][1] > CLEAN_UP_SECONDS:
        _received.append((number, time.monotonic()))
        raise KeyboardInterrupt
