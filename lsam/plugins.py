"""Users' own code, named by import path because workers would not see a registry in the driver."""

import ast
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from lsam import storage
from lsam.errors import InputError

_distributions = cache(packages_distributions)


def is_plugin(name: str) -> bool:
    return ":" in name


def load_plugin(kind: str, path: str) -> Any:
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"The {kind} {path!r} cannot be imported: {type(error).__name__}: {error}."
        ) from None
    if not (callable(found) or hasattr(found, "trial")):
        raise InputError(f"The {kind} {path!r} must be a class or a function.")
    return found


def fingerprints(*names: str) -> list[str]:
    """For each plug-in among the names, a digest of the code that it runs."""
    return [_fingerprint(name) for name in names if is_plugin(name)]


@cache
def _fingerprint(path: str) -> str:
    """Of the user's modules that the plug-in imports, however deep, and of installed ones' versions."""
    waiting = [
        path.partition(":")[0],
        getattr(load_plugin("plug-in", path), "__module__", None) or "builtins",
    ]
    found: dict[str, Any] = {}
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in found or package in ("lsam", *sys.stdlib_module_names):
            continue
        if _is_installed(package):
            found[package] = [version(owner) for owner in _distributions().get(package, ())]
        elif (spec := _find(name)) and spec.has_location:
            found[name] = storage.file_digest(file := Path(str(spec.origin)))
            waiting += [
                name.rpartition(".")[0] or name,
                *_imports(file, name if spec.submodule_search_locations else name.rpartition(".")[0]),
            ]
    return storage.digest(found)


def _find(name: str) -> ModuleSpec | None:
    """A module's spec, found without running its packages. None if the name is no module."""
    parent = name.rpartition(".")[0]
    if not parent:
        with suppress(ImportError, ValueError):
            return find_spec(name)
    elif (package := _find(parent)) and package.submodule_search_locations:
        return PathFinder.find_spec(name.rpartition(".")[2], list(package.submodule_search_locations))
    return None


def _is_installed(package: str) -> bool:
    spec = _find(package)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any({"site-packages", "dist-packages"} & set(Path(place).parts) for place in places if place)


def _imports(file: Path, package: str | None) -> Iterator[str]:
    """Every name that a source file may import as a module, inside functions too."""
    nodes: list[ast.AST] = []
    with suppress(SyntaxError, ValueError):  # It is compiled, or is never imported.
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (str(given.value) for given in node.args[:1] if isinstance(given, ast.Constant))
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            yield (base := resolve_name("." * node.level + (node.module or ""), package))
            yield from (f"{base}.{alias.name}" for alias in node.names)


def make_estimator(kind: str, path: str, setting: dict[str, Any], seed: int = 0) -> Any:
    """A scikit-learn estimator, with our seed wherever it leaves one open."""
    factory = load_plugin(kind, path)
    try:
        estimator = factory(**setting)
    except Exception as error:
        raise InputError(f"{path} cannot make an estimator: {type(error).__name__}: {error}.") from None
    if not hasattr(estimator, "fit"):
        raise InputError(f"{path} makes a {type(estimator).__name__}, which has no fit method.")
    for name, value in getattr(estimator, "get_params", dict)().items():
        if value is None and name.rpartition("__")[2] == "random_state":
            estimator.set_params(**{name: seed % 2**31})
    return estimator
