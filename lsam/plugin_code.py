"""The source behind plug-ins: digests that notice a change to it, and copies to send to workers."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from lsam import storage
from lsam.plugins import is_plugin, load_plugin

_distributions = cache(packages_distributions)


def fingerprints(*names: str) -> list[str]:
    """For each plug-in among the names, a digest of the code that it runs."""
    return [_imported(name).digest for name in names if is_plugin(name)]


class Code(NamedTuple):
    """The user's modules in one folder, which other machines may not have."""

    folder: Path
    sources: tuple[tuple[str, bytes], ...]  # By their paths within the folder.

    def install(self, spare: Path) -> None:
        """Make the modules importable: from their folder if it is the same here, or else from `spare`."""
        folder = self.folder
        if not all(
            os.access(folder / name, os.R_OK) and (folder / name).read_bytes() == source
            for name, source in self.sources
        ):
            folder = spare
            for name, source in self.sources:
                with storage.atomic(spare / name) as new:
                    new.write_bytes(source)
        sys.path.append(str(folder))


NO_CODE = Code(Path(), ())


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Find plug-ins in this folder too. Its modules are forgotten afterwards, since they may be edited."""
    known = set(sys.modules)
    sys.path.append(str(folder := folder.absolute()))  # Last, so that it hides no installed package.
    invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        _imported.cache_clear()
        for name in set(sys.modules) - known:
            is_ours = name.partition(".")[0] in ("lsam", "ray_jobs")  # The folder may be a checkout.
            if not is_ours and _is_beside(folder, name, getattr(sys.modules[name], "__file__", None)):
                del sys.modules[name]


def code_beside(folder: Path, names: Iterable[str]) -> Code:
    """The modules in `folder` that these plug-ins import."""
    folder = folder.absolute()
    modules = [module for name in names for module in _imported(name).files.items()]
    files = sorted({file for module, file in modules if _is_beside(folder, module, file)})
    return Code(folder, tuple((str(file.relative_to(folder)), file.read_bytes()) for file in files))


def _is_beside(folder: Path, module: str, file: str | Path | None) -> bool:
    top = folder / module.partition(".")[0]
    return bool(file) and (Path(str(file)).is_relative_to(top) or Path(str(file)) == top.with_suffix(".py"))


class _Imported(NamedTuple):
    files: dict[str, Path]  # Of the user's modules that a plug-in imports, however deep.
    digest: str  # Of those files, and of the versions of the installed packages that they import.


@cache
def _imported(path: str) -> _Imported:
    waiting = [
        path.partition(":")[0],
        getattr(load_plugin("plug-in", path), "__module__", None) or "builtins",
    ]
    found: dict[str, Any] = {}
    files: dict[str, Path] = {}
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in found or package in ("lsam", *sys.stdlib_module_names):
            continue
        if _is_installed(package):
            found[package] = [version(owner) for owner in _distributions().get(package, ())]
        elif (spec := _find(name)) and spec.has_location:
            file = files[name] = Path(str(spec.origin)).absolute()
            found[name] = storage.file_digest(file)
            waiting += [
                name.rpartition(".")[0] or name,
                *_imports(file, name if spec.submodule_search_locations else name.rpartition(".")[0]),
            ]
    return _Imported(files, storage.digest(found))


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
