"""Results that show as tables in a notebook."""

from dataclasses import fields, is_dataclass
from html import escape
from typing import Any

from lsam.estimator.uncertainty import Estimate

MAX_ROWS = 40


class ShownAsTables:
    """For a dataclass: its single figures in one table, and each of its lists and dicts in another."""

    def _repr_html_(self: Any) -> str:
        import pandas as pd

        contents = {field.name: getattr(self, field.name) for field in fields(self)}
        long = {name: value for name, value in contents.items() if isinstance(value, list | dict)}
        single = {
            key: cell
            for name in contents
            if name not in long
            for key, cell in _cells(name, contents[name]).items()
        }
        frames = {type(self).__name__: pd.Series(single, dtype=object).to_frame("value")}
        for name, value in long.items():
            if value and isinstance(value, dict):
                frames[name] = pd.DataFrame([_cells("", entry) for entry in value.values()], list(value))
            elif value:
                frames[name] = pd.DataFrame([_cells("", entry) for entry in value])
        return "".join(
            f"<h4>{escape(name)}</h4>{frame.to_html(max_rows=MAX_ROWS, float_format='{:.4g}'.format)}"
            for name, frame in frames.items()
        )


def _cells(name: str, value: Any) -> dict[str, Any]:
    """A nested value as one row."""
    if isinstance(value, Estimate):
        value = value._asdict()
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
    if not isinstance(value, dict):
        return {name or "value": value}
    return {
        key: cell
        for part, entry in value.items()
        for key, cell in _cells(f"{name} {part}".strip(), entry).items()
    }
