"""Methods by name. A name is all that travels to a worker."""

from lsam.errors import InputError
from lsam.methods.boosting import PORTFOLIO, Boosting
from lsam.methods.networks import Networks
from lsam.methods.protocol import Method
from lsam.methods.scikit import Scikit
from lsam.plugins import is_plugin, load_plugin
from lsam.presets import PRESETS, method_name

BUILT_IN: dict[str, Method] = {method_name(preset): Networks(preset) for preset in PRESETS}
BUILT_IN |= {"lightgbm": Boosting(published=False), "lightgbm-paper": Boosting(published=True)}
BUILT_IN["lightgbm-portfolio"] = Boosting(published=False, defaults=PORTFOLIO)


def get_method(name: str) -> Method:
    """A plug-in's path names a `Method`, or what makes a scikit-learn estimator."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if is_plugin(name):
        return Scikit(name) if callable(found := load_plugin("method", name)) else found
    raise InputError(f"Unknown method {name!r}; choose from {', '.join(BUILT_IN)} or package.module:factory.")


def is_lsam(name: str) -> bool:
    """Whether the method is one of LSAM's presets, which train with JAX and can be saved."""
    return isinstance(get_method(name), Networks)
