"""A driver's writes to a remote store, made in the background so that handing out jobs never waits."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path

from lsam.errors import StorageError
from lsam.storage import Store

N_THREADS = 8
INTERRUPTED_SECONDS = 10.0  # How long an interrupted driver waits for its last writes.


class WriteBehind(Store):
    """Reads see every earlier write, and a file is deleted only after every earlier write has succeeded."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.location, store.patience)
        self._changed = threading.Condition()
        self._queued: dict[str, bytes | Path | None] = {}  # None deletes the file.
        self._is_busy, self._error = False, ""

    def write(self, name: str, contents: bytes | Path | None) -> None:
        with self._changed:
            self._raise_any_error()
            self._queued[name] = contents
            if not self._is_busy:
                self._is_busy = True
                threading.Thread(target=self._drain, daemon=True).start()

    def delete(self, name: str) -> None:
        self.write(name, None)

    def read(self, name: str) -> bytes | None:
        self.flush()
        return super().read(name)

    def sizes(self, folder: str = "", recursive: bool = True) -> dict[str, int]:
        self.flush()
        return super().sizes(folder, recursive)

    def flush(self, timeout: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_busy, timeout)
            self._raise_any_error()

    def _raise_any_error(self) -> None:
        if self._error:
            raise StorageError(self._error)

    def _drain(self) -> None:
        while True:
            with self._changed:
                batch, self._queued = self._queued, {}
                if not batch or self._error:
                    self._is_busy = False
                    self._changed.notify_all()
                    return
            writes = {name: contents for name, contents in batch.items() if contents is not None}
            try:
                _in_parallel(super().write, writes.items())
                _in_parallel(super().delete, zip(batch.keys() - writes.keys()))
            except Exception as error:
                self._error = str(error) or repr(error)


def _in_parallel(function: Callable[..., None], calls: Iterable[tuple]) -> None:
    with ThreadPool(
        N_THREADS
    ) as pool:  # Its threads are daemons, so a store that is down cannot block an exit.
        pool.starmap(function, calls)


@contextmanager
def writing_behind(store: Store) -> Iterator[Store]:
    """Yield a store whose writes are all done once the context ends. A local one is fast as it is."""
    if store.local:
        yield store
        return
    behind = WriteBehind(store)
    try:
        yield behind
    except BaseException:
        with suppress(StorageError):
            behind.flush(INTERRUPTED_SECONDS)
        raise
    behind.flush()
