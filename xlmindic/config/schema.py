"""Check plain TOML values against a dataclass with pydantic, and word its errors for users."""

import copy
import dataclasses
import functools
import json
import math
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.files import AnyPath, as_path
from xlmindic.core.languages import find_language

T = TypeVar("T")


class Invalid(XlmindicError, ValueError):
    """What a check of ours raises. pydantic then adds the key."""


def between(low: float, high: float | None = None, exclusive: bool = False) -> Any:
    """For an annotation: a finite number that is not in quotes, within these bounds."""
    bounds: dict[str, Any] = {"gt": low, "lt": high} if exclusive else {"ge": low, "le": high}
    return Field(strict=True, allow_inf_nan=False, **bounds)


def _shortest_code(name: str) -> str:
    try:
        return find_language(name).code
    except XlmindicError as error:
        raise Invalid(str(error)) from None


ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Many = Annotated[tuple[T, ...], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Flag = pydantic.StrictBool
Count = Annotated[int, between(1, 10**18)]  # what int64 holds
Natural = Annotated[int, between(0, 10**18)]
Positive = Annotated[float, between(0, exclusive=True)]
NonNegative = Annotated[float, between(0)]
Fraction = Annotated[float, between(0, 1)]
LanguageCode = Annotated[str, AfterValidator(_shortest_code)]

# By the first word of pydantic's name for the error.
_EXPECTED = {"int": "a whole number", "float": "a number", "finite": "a number", "string": "text in quotes"}
_EXPECTED |= {"bool": "true or false", "dict": "a table of keys", "dataclass": "a table of keys"}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_DEEPEST = 32
_TOO_DEEP = f"is nested more than {_DEEPEST} deep. Flatten it."
_LARGEST = 1e38  # what float32 holds


def check_limits(value: Any, key: str = "", depth: int = 0) -> Any:
    """Refuses what is too deep or too large to be copied, converted or even named in a message.

    It gives the value back with its whole numbers as such, since TOML reads 1e4 as a float.
    """
    if depth > _DEEPEST:
        raise XlmindicError(f"{key[:40]}… {_TOO_DEEP}")
    if isinstance(value, Mapping):
        return {name: check_limits(item, _dotted(key, str(name)), depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [check_limits(item, _dotted(key, index), depth + 1) for index, item in enumerate(value)]
    if isinstance(value, int | float) and _LARGEST < abs(value) < math.inf:
        raise XlmindicError(f"{key} is far too large. Give a smaller number.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _dotted(key: str, part: str | int) -> str:
    if isinstance(part, int):
        return f"{key}[{part}]"
    return f"{key}.{part}" if key else part


def build(kind: type[T], table: Any, key: str = "") -> T:
    """The dataclass `kind` from a TOML table. `key` is the table's dotted name, for messages."""
    table = check_limits(table, key)
    try:
        return _validator(kind).validate_python([table])[0]  # type: ignore[arg-type]
    except pydantic.ValidationError as failure:
        # A misspelt key explains the other errors.
        error = min(failure.errors(), key=lambda each: each["type"] != "unexpected_keyword_argument")
        raise XlmindicError(_worded(error, kind, table, key)) from None


@functools.cache
def _validator(kind: Any) -> pydantic.TypeAdapter:
    """Of a list, as pydantic takes no config for a dataclass by itself."""
    return pydantic.TypeAdapter(list[kind], config=pydantic.ConfigDict(extra="forbid"))


def default_values(kind: Any) -> dict[str, Any]:
    """Of a dataclass's keys, but for those that must be given or are tables of their own."""
    values = {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in dataclasses.fields(kind)
    }
    return {
        key: value
        for key, value in values.items()
        if value is not dataclasses.MISSING and not dataclasses.is_dataclass(value)
    }


def with_defaults(settings: T, defaults: Mapping[str, Any]) -> T:
    """The dataclass `settings`, with these values for the keys that it leaves open."""
    left_open = {key: value for key, value in defaults.items() if getattr(settings, key) is None}
    frozen = {key: tuple(value) if isinstance(value, list) else value for key, value in left_open.items()}
    return dataclasses.replace(settings, **frozen)  # type: ignore[type-var]


def tables_in(hint: Any) -> Iterator[Any]:
    """The dataclasses that a type is or holds."""
    if dataclasses.is_dataclass(hint):
        yield hint
    for argument in get_args(hint):
        yield from tables_in(argument)


def _worded(error: Any, kind: Any, table: Any, key: str) -> str:
    for part in error["loc"][1:]:  # it names the branches of unions too, which the table lacks
        if part in (range(len(table)) if isinstance(table, list) else table if type(table) is dict else ()):
            key, table = _dotted(key, part), table[part]
            kind = next(tables_in(get_type_hints(kind).get(part)), kind)
    name, value, context = error["type"], error["input"], error.get("ctx", {})
    if name == "missing":
        return f"the key '{_dotted(key, error['loc'][-1])}' is missing. Add it."
    if name == "unexpected_keyword_argument":
        return f"unknown key '{key}'. {suggest(error['loc'][-1], get_type_hints(kind))}"
    if expected := _EXPECTED.get(name.partition("_")[0]):
        return f"{key} must be {expected}, not {value!r}."
    if name == "literal_error":
        choices = context["expected"].split("'")[1::2]
        return f"{key}: {value!r} is not a choice. {suggest(str(value), choices)}"
    for bound in _BOUNDS.keys() & context.keys():
        return f"{key}: {value} is out of range. It must be {_BOUNDS[bound]} {context[bound]:,.15g}."
    message = context.get("error", error["msg"])
    return f"{key}: {message}" if key else str(message)


def parse_toml(text: str) -> dict[str, Any]:
    """Raises TOMLDecodeError for bad syntax, and XlmindicError for what is past our limits."""
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise XlmindicError(f"a value {_TOO_DEEP}") from None
    except ValueError:  # Python converts no more digits than this
        digits = sys.get_int_max_str_digits()
        raise XlmindicError(f"a number of over {digits:,} digits is too large. Shorten it.") from None
    check_limits(table)
    return table


def read_toml(path: AnyPath) -> dict[str, Any]:
    try:
        text = as_path(path).read_bytes().decode("utf-8-sig")
    except (FileNotFoundError, IsADirectoryError):
        raise XlmindicError(
            f"There is no file {path}. Name a study file, such as configs/laptop.toml."
        ) from None
    except UnicodeDecodeError:
        raise XlmindicError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    try:
        return parse_toml(text)
    except tomllib.TOMLDecodeError as error:
        raise XlmindicError(f"{path} is not valid TOML: {error}. Mend that line.") from None
    except XlmindicError as error:
        raise XlmindicError(f"{path}: {error}") from None


def apply_overrides(table: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """A copy with each `dotted.key=value` set. A value is TOML, or else text. A number indexes a list."""
    result = copy.deepcopy(dict(table))
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not key:
            raise XlmindicError(f"--set {override}: write key=value, such as pretrain.steps=1000.")
        place: Any = result
        *parents, last = key.split(".")
        if len(parents) > _DEEPEST:
            raise XlmindicError(f"--set {key[:40]}… {_TOO_DEEP}")
        try:
            for parent in parents:
                place = place[int(parent)] if isinstance(place, list) else place.setdefault(parent, {})
            place[int(last) if isinstance(place, list) else last] = _value(text)
        except (AttributeError, IndexError, TypeError, ValueError):
            raise XlmindicError(
                f"--set {override}: '{'.'.join(parents)}' has no such part. Check it."
            ) from None
        except XlmindicError as error:
            raise XlmindicError(f"--set {key}: {error}") from None
    return result


def _value(text: str, depth: int = 0) -> Any:
    if depth > _DEEPEST:
        raise XlmindicError(f"the value {_TOO_DEEP}")
    try:
        return parse_toml(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        # A shell takes the quotes out of ["hi","bn"].
        is_list = text.startswith("[") and text.endswith("]")
        return [_value(item.strip(), depth + 1) for item in text[1:-1].split(",")] if is_list else text


def plain_table(table: Mapping[str, Any]) -> dict[str, Any]:
    """As TOML would give it, so that tuples, paths and NumPy's numbers serve. None is a key left out."""
    check_limits(table)

    def convert(value: Any) -> Any:
        if hasattr(value, "columns") or hasattr(value, "features"):
            raise XlmindicError("A table of data stands where a setting belongs. Check which key has it.")
        return value.tolist() if hasattr(value, "tolist") else str(value)

    def given(pairs: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in pairs.items() if value is not None}

    return json.loads(json.dumps(dict(table), default=convert), object_hook=given)
