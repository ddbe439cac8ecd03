"""SIGTERM and SIGHUP end a command as Ctrl-C does, so that it deletes its copies of the user's table."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Signalled(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def exit_status(interrupt: KeyboardInterrupt) -> int:
    """What a shell reports for the signal."""
    return 128 + (interrupt.number if isinstance(interrupt, Signalled) else signal.SIGINT)


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """A signal that is being ignored, as SIGHUP is under nohup, stays ignored."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in (signal.SIGTERM, signal.SIGHUP) if is_main]
    before = {number: signal.getsignal(number) for number in numbers}

    def interrupt(number: int, frame: Any) -> None:
        for each in numbers:  # A closing terminal sends several, which must not cut the clean-up short.
            signal.signal(each, signal.SIG_IGN)
        raise Signalled(number)

    for number in numbers:
        if before[number] != signal.SIG_IGN:
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, before[number] or signal.SIG_DFL)
