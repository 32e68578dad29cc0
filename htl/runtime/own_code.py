"""Finding the code outside htl that a config depends on, by reading its imports.

Nothing is imported, so what is found does not depend on what the process has run before.
"""

import ast
import hashlib
import json
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import distributions
from importlib.util import resolve_name
from pathlib import Path

_DOTTED_NAME = re.compile(r'"([^\W\d]\w*(?:[.:]\w+)+)"')
"""A string in JSON that may name code, as the value of a ``_target_`` does."""
_IMPORTS_BY_NAME = frozenset(
    """__import__ import_module spec_from_file_location run_module run_path resolve_name exec
    instantiate get_class get_method get_object""".split()
)
"""The functions with which a module can load code that no import statement names."""


def code_digests(settings: object) -> dict[str, str]:
    """A digest of each module that the settings name, and of each that those import in turn.

    htl and the standard library are left out. An installed package's imports are not followed,
    as its installer's record of all its files stands for them. An editable install has no such
    record, and is read like any folder.

    Example:
        >>> code_digests({"loss": {"_target_": "htl.factorization.Huber"}})
        {}
        >>> list(code_digests({"bars": [{"_target_": "tqdm.std.tqdm"}]}))
        ['tqdm', 'tqdm.std']
    """
    named = _DOTTED_NAME.findall(json.dumps(settings, ensure_ascii=False))
    waiting, seen, digests = [name.replace(":", ".") for name in named], set(), {}
    while waiting:
        name = waiting.pop()
        if name in seen or name.partition(".")[0] in ("", "htl", *sys.stdlib_module_names):
            continue
        seen.add(name)
        parent, _, last = name.rpartition(".")
        waiting.append(parent)
        if last == "*":
            waiting += _own_submodules(parent)
        elif (spec := _find(name)) and spec.has_location:
            digests[name], imported = read_module(name, Path(str(spec.origin)))
            waiting += imported
    return dict(sorted(digests.items()))


def class_digests(*objects: object) -> dict[str, str]:
    """`code_digests` of the objects' classes, so that a user's subclass is part of a cache key."""
    return code_digests([f"{type(each).__module__}.{type(each).__name__}" for each in objects])


@cache
def read_module(name: str, file: Path) -> tuple[str, list[str]]:
    """A module's digest, and the names that it may import, with ``a.*`` for all of package a.

    A file is read once, because a sweep goes on running the code that it has imported. An edit
    made during a sweep then counts as a change in the next one.
    """
    source = next(filter(Path.is_file, (file, *file.parents))).read_bytes()  # or its zip archive
    record, imported = _installer_record(file), []
    if not record and file.suffix == ".py":
        package = name if file.stem == "__init__" else name.rpartition(".")[0]
        with suppress(SyntaxError, ValueError):
            imported = list(_imports(ast.parse(source), package, str(file.parent)))
    return hashlib.sha256(source + record.encode()).hexdigest()[:32], imported


def _imports(tree: ast.AST, package: str, folder: str) -> Iterator[str]:
    """The names in a module's import statements, at any depth.

    A module that loads code by a computed name may load whatever lies beside it, or whatever
    one of its strings names.
    """
    words, strings = set(), []
    for node in ast.walk(tree):
        words |= {getattr(node, field, None) for field in ("id", "attr", "name")}
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings += re.findall(r"^\w+(?:\.\w+)*(?=[.:]|$)", node.value)
    if words & _IMPORTS_BY_NAME:
        beside = [package] if package else [each.name for each in pkgutil.iter_modules([folder])]
        yield from (f"{name}.*" for name in (*beside, *strings))


def _own_submodules(package: str) -> list[str]:
    """``package.module.*`` for each of a package's modules, unless the package is installed."""
    spec = _find(package)
    if not spec or (spec.origin and _installer_record(Path(spec.origin))):
        return []
    return [f"{package}.{module.name}.*" for module in pkgutil.iter_modules(_folders(spec))]


def _folders(spec: ModuleSpec | None) -> list[str]:
    """The folders of a package's modules. Anything but a package has none."""
    return list(spec.submodule_search_locations or ()) if spec else []


def _find(name: str) -> ModuleSpec | None:
    """Where ``import name`` would look. Unlike ``find_spec``, this imports no parent package."""
    parent, _, last = name.rpartition(".")
    folders = None
    if parent and not (folders := _folders(_find(parent))):
        return None
    # Given a dotted name, PathFinder needs the parent to have been imported.
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    specs = (each.find_spec(last if each is PathFinder else name, folders) for each in finders)
    return next(filter(None, specs), None)


def _installer_record(file: Path) -> str:
    """The ``RECORD`` of hashes of the distribution that installed a file, or an empty string."""
    for root, record in _records():
        if file.is_relative_to(root) and f"\n{file.relative_to(root).as_posix()}," in record:
            return record
    return ""


@cache
def _records() -> list[tuple[Path, str]]:
    return [
        (Path(str(each.locate_file(""))), f"\n{each.read_text('RECORD') or ''}")
        for each in distributions()
    ]
