"""A digest of the user's source code behind one name. Nothing here runs that code.

It covers the name's definition, and all that this uses in the same file and in the user's other modules. Comments,
docstrings, layout, the files' places and unrelated definitions do not count.
"""

import ast
import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from lightning_marl import imports
from lightning_marl.errors import ConfigError

# These are known by their versions.
LIBRARIES = (*imports.ALLOWLIST, "lightning", "torchrl", "gymnasium", "__main__")
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Target = tuple[Path, str | None]  # a file, and a name in it or else all of it
_imported_sources: dict[Path, tuple[object, bytes]] = {}


def source_digest(reference: str, on_disk: bool = False) -> str | None:
    """None unless `reference` names the user's Python code.

    Args:
        on_disk: take the files as a new process would find them, even if this one imported them before an edit.
    """
    package = "" if imports.is_file(reference) else re.split("[.:]", reference)[0]
    if package in LIBRARIES or (root := imports.source_of(reference)) is None:
        return None
    parts: dict[Target, str] = {}
    pending = [root]
    while pending:
        if (target := pending.pop()) not in parts:
            path, name = target
            statements = _needed(_statements(path, on_disk), name)
            parts[target] = _text(statements)
            for module, level, member in chain.from_iterable(map(_imported, statements)):
                start = path.joinpath(*[".."] * level) if level else None
                if file := _users_file(module, start and Path(os.path.normpath(start)), package, root[0].parent):
                    pending.append((file, member))
    return hashlib.sha256("\0".join(sorted(parts.values())).encode()).hexdigest()[:16]


def _text(statements: list[ast.stmt]) -> str:
    """Definitions and imports may stand in any order, and a module counts by its content alone."""
    movable = [each for each in statements if isinstance(each, Definition | ast.ImportFrom)]
    fixed = [each for each in statements if each not in movable and not isinstance(each, ast.Import)]
    return "\n".join([*map(ast.unparse, fixed), *sorted(map(ast.unparse, movable))])


def _source(path: Path, on_disk: bool) -> bytes:
    module = None if on_disk else imports.loaded(path)
    if module is None:
        return path.read_bytes()
    version = module.__spec__ or module  # reloading a module gives it a new spec
    if path not in _imported_sources or _imported_sources[path][0] is not version:
        _imported_sources[path] = version, path.read_bytes()
    return _imported_sources[path][1]


def _statements(path: Path, on_disk: bool) -> list[ast.stmt]:
    """A file's top level as an import runs it, without docstrings, and with one name to each import."""
    try:
        tree = ast.parse(_source(path, on_disk), path)
    except (OSError, SyntaxError) as error:
        raise ConfigError(f"cannot read {path}: {error}.") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | Definition):
            node.body = [each for each in node.body if not _does_nothing(each)]
    statements: list[ast.stmt] = []
    for each in tree.body:
        if isinstance(each, ast.Import):
            statements += [ast.Import([alias]) for alias in each.names]
        elif isinstance(each, ast.ImportFrom):
            statements += [ast.ImportFrom(each.module, [alias], each.level) for alias in each.names]
        elif isinstance(each, ast.If) and ast.unparse(each.test) == "__name__ == '__main__'":
            statements += each.orelse
        else:
            statements.append(each)
    return statements


def _does_nothing(statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or isinstance(statement, ast.Pass)


def _needed(statements: list[ast.stmt], name: str | None) -> list[ast.stmt]:
    """The statements that can affect `name`. One that does more than bind names can affect any."""
    if name is None:
        return statements
    bound = {each: _bound(each) for each in statements}
    functions = {each.name for each in statements if isinstance(each, ast.FunctionDef)}
    in_use = set().union(*map(_used, statements))
    for each in statements:
        # A decorator of the user's own, or a module that is only imported, may fill a registry.
        decorated = isinstance(each, Definition) and any(_used(one) & functions for one in each.decorator_list)
        if decorated or (isinstance(each, ast.Import) and not bound[each] & in_use):
            bound[each] = set()
    names: set[str] = set()
    wanted = {name}
    needed: list[ast.stmt] = []
    while wanted != names:
        names = wanted
        needed = [each for each in statements if not bound[each] or bound[each] & names]
        wanted = names.union(*map(_used, needed))
    return needed


def _bound(statement: ast.stmt) -> set[str]:
    """The names that it binds, if that is all that it does."""
    if isinstance(statement, Definition):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names} - {"*"}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        if not any(isinstance(node, ast.Attribute | ast.Subscript) for each in targets for node in ast.walk(each)):
            return set().union(*map(_used, targets))
    return set()


def _used(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _imported(statement: ast.stmt) -> Iterator[tuple[str, int, str | None]]:
    """Each module that it may import, with the level of a relative import and the name that it takes, if only one."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:  # each is either a module or a name in one
                yield node.module or "", node.level, None if alias.name == "*" else alias.name
                yield f"{node.module or ''}.{alias.name}", node.level, None
        elif isinstance(node, ast.Constant) and (entry := re.fullmatch(r"([\w.]+):(\w+)", str(node.value))):
            yield entry[1], 0, entry[2]  # Gymnasium registers an environment by such an entry point


def _users_file(module: str, start: Path | None, package: str, home: Path) -> Path | None:
    """The module's source, unless it is a library's.

    Args:
        start: the folder from which a relative import starts.
        package: the user's own, even if it is installed.
        home: the folder of the file that the user named, which can import its neighbours.
    """
    parts = list(filter(None, module.split(".")))
    if start is not None:
        file, places = str(start / "__init__.py"), [str(start)]
    else:
        top = parts.pop(0) if parts else ""
        if not top.isidentifier() or top in LIBRARIES or top in sys.stdlib_module_names:
            return None
        spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
        if spec and any(map(_is_installed, (spec.origin or "", *(spec.submodule_search_locations or ())))):
            spec = spec if top == package else None
        elif not package:
            spec = PathFinder.find_spec(top, [str(home)]) or spec
        if spec is None:
            return None
        file, places = spec.origin or "", list(spec.submodule_search_locations or ())
    for part in parts:
        if (spec := PathFinder.find_spec(part, places)) is None:
            return None
        file, places = spec.origin or "", [str(Path(place, part)) for place in places]
    return Path(file).resolve() if file.endswith(".py") and Path(file).is_file() else None


def _is_installed(place: str) -> bool:
    in_folder = {"site-packages", "dist-packages"} & set(Path(place).parts)
    return bool(in_folder) or Path(place).is_relative_to(sysconfig.get_path("stdlib"))
