"""A plug-in for the tests, which workers import by name."""

import os

from sklearn.dummy import DummyClassifier


class Fragile(DummyClassifier):
    def __init__(self, crashes=False):
        super().__init__()
        self.crashes = crashes

    def fit(self, X, y):
        if self.crashes:
            os._exit(137)  # As the kernel ends a process that is out of memory.
        return super().fit(X, y)


class Spendthrift(DummyClassifier):
    def fit(self, X, y):
        with open("/dev/full", "wb", buffering=0) as disk:  # noqa: PTH123
            disk.write(b"more")
