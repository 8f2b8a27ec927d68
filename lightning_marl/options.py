"""An option is a constructor's argument, and its range stands in its type. Pydantic enforces both."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, wraps
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from lightning_marl.errors import OptionError, suggestion

P = ParamSpec("P")
T = TypeVar("T")
MAX_FLOAT32 = 3.4e38
MAX_LEARNING_RATE = 1e30  # it keeps Adam's step size inside float32

Number = Annotated[float, Field(ge=-MAX_FLOAT32, le=MAX_FLOAT32)]
NonNegative = Annotated[float, Field(ge=0, le=MAX_FLOAT32)]
Positive = Annotated[float, Field(gt=0, le=MAX_FLOAT32)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
LearningRate = Annotated[float, Field(ge=0, le=MAX_LEARNING_RATE)]
Temperature = Annotated[float, Field(ge=1e-6, le=MAX_FLOAT32)]
Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
LayerSize = Annotated[int, Field(ge=1, le=4096)]

NOUNS = {"integer": "a whole number", "number": "a number", "boolean": "true or false", "string": "text"}
NOUNS |= {"null": "null", "object": "a mapping such as {N: 4}"}
BOUNDS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}


def validated(function: Callable[P, T]) -> Callable[P, T]:
    """Check the arguments of each call against their types."""
    signature = inspect.signature(function)

    @cache
    def hints() -> dict[str, Any]:
        """Not that of the result, which may name a module that is imported late."""
        arguments = {name: hint for name, hint in function.__annotations__.items() if name != "return"}
        scope = inspect.unwrap(function).__globals__
        return get_type_hints(SimpleNamespace(__annotations__=arguments), scope, include_extras=True)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if name in hints() and signature.parameters[name].kind is not inspect.Parameter.VAR_KEYWORD:
                bound.arguments[name] = checked(name, value, hints()[name])
        return function(*bound.args, **bound.kwargs)

    return call


def checked(option: str, value: object, hint: Any) -> Any:
    """The value in the type `hint`, or else an `OptionError` that says what the option takes."""
    try:
        result = _adapter(hint).validate_python(value)
    except ValidationError as error:
        raise OptionError(option, _explain(value, hint)) from error
    if _count_booleans(result) < _count_booleans(value):  # Pydantic reads true as 1
        raise OptionError(option, _explain(value, hint))
    return result


def per_agent(option: str, value: T | Sequence[T], agents: int) -> list[T]:
    """Repeat one value for every agent, or check that a list has one entry each."""
    if isinstance(value, str) or not isinstance(value, Sequence):
        return [value] * agents
    if len(value) != agents:
        raise OptionError(option, f"takes one value, or a list of {agents} (one per agent); got {len(value)}.")
    return list(value)


def members(hint: Any) -> list[Any]:
    """The types of which a union is made, without their ranges."""
    if get_origin(hint) is Annotated:
        return members(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return [member for each in get_args(hint) for member in members(each)]
    return [hint]


def choices(hint: Any) -> list[str]:
    """The words that an option takes, alone or in a list."""
    found: dict[str, None] = {}
    for member in members(hint):
        for each in get_args(member):
            found |= dict.fromkeys([str(each)] if get_origin(member) is Literal else choices(each))
    return list(found)


def describe(hint: Any) -> str:
    """A type in words, as in "a number (at least 0), or null"."""
    try:
        return _describe(_adapter(hint).json_schema())
    except RuntimeError:  # Pydantic has no schema for an arbitrary class
        return ", or ".join(map(_describe_class, members(hint)))


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[hint, None], config=ConfigDict(arbitrary_types_allowed=True))


def _describe(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(map(_describe, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return " or ".join(dict.fromkeys(map(str, schema.get("enum") or [schema["const"]])))
    if "prefixItems" in schema:
        return f"a list of {len(schema['prefixItems'])} values"
    if schema.get("type") == "array":
        return f"a list [{_describe(schema['items'])}, ...]"
    if schema.get("additionalProperties") == {"type": "string"}:
        return "a mapping of names to text"
    limits = [f"{words} {schema[key]:,.16g}" for key, words in BOUNDS.items() if abs(schema.get(key, 1e38)) < 1e38]
    noun = NOUNS.get(schema.get("type", ""), "a value")
    return f"{noun} ({' and '.join(limits)})" if limits else noun


def _describe_class(hint: Any) -> str:
    if get_origin(hint) in (list, Sequence):
        return f"a list [{describe(get_args(hint)[0])}, ...]"
    return f"a {getattr(hint, '__name__', hint)}{getattr(hint, 'how_to_get_one', '')}"


def _explain(value: object, hint: Any) -> str:
    words = choices(hint)
    only_words = words and not {int, float, bool} & {*members(hint)} and not any(map(str.isdigit, words))
    for item in value if isinstance(value, list | tuple) else [value]:
        if only_words and isinstance(item, str) and item not in words:
            return f"cannot be {item!r}. {suggestion(item, words)}"
    quotes = " Put it in quotes." * (str in members(hint) and isinstance(value, int | float))
    return f"takes {describe(hint)}; got {value!r:.200}.{quotes}"


def _count_booleans(value: object) -> int:
    return sum(map(_count_booleans, value)) if isinstance(value, list | tuple) else isinstance(value, bool)
