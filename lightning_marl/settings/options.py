"""A class's options, read from its source so that help needs no import of PyTorch."""

import ast
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

# Constructor arguments that the run supplies, by section.
SUPPLIED: dict[str, set[str | int]] = {
    "model": {"game", "seed", "seeds", "opponents", "shipped"},
    "trainer": {"logger", "callbacks", "default_root_dir"},
}

REQUIRED = object()  # in place of a default


@dataclass(frozen=True)
class Option:
    name: str
    default: object
    choices: tuple[object, ...]
    description: str


# The options that no game's constructor names, since they hold for all.
EVERY_GAME = (Option("global_reward", False, (), "pay every agent the sum of all agents' rewards."),)


def documented_options(class_path: str) -> list[Option]:
    """The arguments that the docstring describes, and the base class's too if `**kwargs` passes them on."""
    module_name, _, class_name = class_path.rpartition(".")
    module = _parse(module_name)
    definition = next(node for node in module.body if isinstance(node, ast.ClassDef) and node.name == class_name)
    init = next(
        (each for each in definition.body if isinstance(each, ast.FunctionDef) and each.name == "__init__"), None
    )
    if init is None:
        return []
    text = (ast.get_docstring(definition) or "").partition("Args:\n")[2]
    described = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", text, re.MULTILINE))
    arguments = [*init.args.args, *init.args.kwonlyargs]
    defaults = [*[None] * (len(init.args.args) - len(init.args.defaults)), *init.args.defaults, *init.args.kw_defaults]
    options = [
        Option(
            argument.arg,
            default and ast.literal_eval(default),
            _choices(argument.annotation, module),
            " ".join(described[argument.arg].split()),
        )
        for argument, default in zip(arguments, defaults, strict=True)
        if argument.arg in described
    ]
    if init.args.kwarg:
        parent = ast.unparse(definition.bases[0])
        inherited = documented_options(f"{_imported_from(module, parent) or module_name}.{parent}")
        options += [option for option in inherited if option.name not in _passed_up(init)]
    return options


def _passed_up(init: ast.FunctionDef) -> set[str | None]:
    """The base class's arguments that a constructor sets itself."""
    calls = (node for node in ast.walk(init) if isinstance(node, ast.Call))
    return {keyword.arg for call in calls if ast.unparse(call.func) == "super().__init__" for keyword in call.keywords}


@cache
def _parse(module_name: str) -> ast.Module:
    # Going through a subpackage's name would import it. Callbacks sit beside conf/ wherever that is installed.
    first, *rest = module_name.split(".")[1:]
    root = Path(str(files("lightning_marl.conf"))).parent if first == "callbacks" else Path(__file__).parents[1]
    return ast.parse(root.joinpath(first, *rest).with_suffix(".py").read_bytes())


def _imported_from(module: ast.Module, name: str) -> str | None:
    imports = (node for node in module.body if isinstance(node, ast.ImportFrom))
    homes = (node.module for node in imports if any(alias.name == name for alias in node.names))
    return next((home for home in homes if home and home.startswith("lightning_marl.")), None)


def _choices(annotation: ast.expr | None, module: ast.Module) -> tuple[object, ...]:
    """The values of the first `Literal` in an annotation, following aliases."""
    for node in ast.walk(annotation) if annotation else ():
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "Literal":
            return tuple(ast.literal_eval(node.slice))
        if isinstance(node, ast.Name):
            home = _imported_from(module, node.id)
            scope = _parse(home) if home else module
            for statement in scope.body:
                if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == node.id:
                    return _choices(statement.value, scope)
    return ()
