"""The one exception that commands report as a line of text and not as a traceback."""


class InputError(ValueError):
    """Something the user gave cannot be used; the message names it and the way out, in one line."""
