"""Methods by name. A name is all that travels to a worker."""

from functools import cache

from lsam.errors import InputError
from lsam.methods.attention import Attention
from lsam.methods.boosting import Boosting
from lsam.methods.plugin import Plugin
from lsam.methods.protocol import Method
from lsam.plugins import is_plugin

BUILT_IN: dict[str, Method] = {
    "lsam": Attention("default"),
    "lsam-paper": Attention("paper"),
    "lightgbm": Boosting(published=False),
    "lightgbm-paper": Boosting(published=True),
}


@cache
def get_method(name: str) -> Method:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if is_plugin(name):
        return Plugin(name)
    raise InputError(f"Unknown method {name!r}; choose from {', '.join(BUILT_IN)} or package.module:factory.")
