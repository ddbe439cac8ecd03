"""The exceptions that commands report as a line of text and not as a traceback."""


class InputError(ValueError):
    """Something the user gave cannot be used; the message names it and the way out, in one line."""


class DivergedError(InputError):
    """Training reached outputs that are not finite."""


class StorageError(InputError):
    """Storage cannot be read or written. That is no fault of the work in hand, which can be resumed."""


class DamagedError(InputError):
    """A file that we wrote is no longer whole."""


def one_line(error: object) -> str:
    """The start of another library's message, to quote in one of ours."""
    return " ".join(str(getattr(error, "strerror", None) or error).split())[:400]
