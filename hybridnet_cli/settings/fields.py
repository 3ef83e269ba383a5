"""How a setting is declared and checked."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self, TypeAlias

from hybridnet_cli.errors import SettingsError

Size: TypeAlias = tuple[int, int]  # height and width
PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]

MAX_INTEGER = 2**63 - 1
MIN_BYTES = 2**20


class Parser(NamedTuple):
    """Converts a flag's text, or the equivalent Python value, to the value of a setting."""

    metavar: str  # stands for the value in --help
    expected: str  # describes a valid value in an error message
    convert: Callable[[Any], Any]  # raises ValueError or TypeError for an invalid value
    keyword_type: str = "Text"  # the type of its Python keyword, as keywords.py names it
    repeatable: bool = False  # whether its flag may be given several times
    show: Callable[[Any], str] = str  # turns a converted value back into a flag's text
    choices: tuple[str, ...] = ()  # for shell completion


def flag(name: str) -> str:
    """Return the flag of a setting, such as `--min-recall` for `min_recall`."""
    return "--" + name.removesuffix("_").replace("_", "-")


def parse(name: str, parser: Parser, value: Any) -> Any:
    """Convert the value of the named setting, or raise an error that says what it must be."""
    try:
        return parser.convert(value)
    except (ValueError, TypeError, ArithmeticError):
        raise SettingsError(f"{flag(name)} must be {parser.expected}, not {value!r}") from None


def setting(parser: Parser, help_text: str, default: Any = None, short: str | None = None) -> Any:
    """Declare a field of a settings class. `short` is a flag of one letter, such as `-k`."""
    return field(default=default, metadata={"parser": parser, "help": help_text, "short": short})


def same_setting(group: type["Settings"], name: str) -> Any:
    """Reuse a field that another settings class has declared."""
    declared = group.__dataclass_fields__[name]
    return field(default=declared.default, metadata=declared.metadata)


@dataclass(frozen=True)
class Settings:
    """A group of related settings. Each value is converted and checked when the group is made."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            if value is not None:
                parsed = parse(declared.name, declared.metadata["parser"], value)
                object.__setattr__(self, declared.name, parsed)

    @classmethod
    def entries_in(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of `values` that are settings of this group."""
        names = [declared.name for declared in fields(cls)]
        return {name: values[name] for name in names if name in values}

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Make this group from its entries in `values`. The other settings get their defaults."""
        return cls(**cls.entries_in(values))


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def integer(minimum: int, maximum: int = MAX_INTEGER) -> Parser:
    """Return a parser of whole numbers in this range, both ends included."""

    def convert(value: Any) -> int:
        number = int(value) if isinstance(value, str) else operator.index(value)
        _require(minimum <= number <= maximum)
        return number

    limit = "2^63 - 1" if maximum == MAX_INTEGER else f"{maximum:,}"
    return Parser("N", f"a whole number from {minimum} to {limit}", convert, "Integer")


def choice(*names: str) -> Parser:
    """Return a parser that accepts one of these names."""

    def convert(value: Any) -> str:
        _require(value in names)
        return value

    return Parser("|".join(names), "one of " + ", ".join(names), convert, choices=names)


def listed(item: Parser, empty: bool = False) -> Parser:
    """Return a parser of values that commas separate. With `empty`, it also accepts `none`."""

    def convert(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [] if value in ("", "none") else value.split(",")
        items = value if hasattr(value, "__iter__") else [value]
        _require(empty or len(items) > 0)
        return tuple(map(item.convert, items))

    def show(values: tuple[Any, ...]) -> str:
        return ",".join(map(item.show, values)) or "none"

    expected = f"a list with commas, each {item.expected}"
    keyword_type = "Files" if item.keyword_type == "File" else "Several"
    metavar = f"{item.metavar},..."
    return Parser(metavar, expected, convert, keyword_type, show=show, choices=item.choices)


def repeated(metavar: str, convert_item: Callable[[Any], str] = str) -> Parser:
    """Return a parser for a flag that may be given several times."""

    def convert(value: Any) -> tuple[str, ...]:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(map(convert_item, items))

    return Parser(metavar, "one value or a list", convert, "Several", repeatable=True)


def show_size(size: tuple[int, ...]) -> str:
    """Write a size or a shape as a flag takes it, such as `28x28`."""
    return "x".join(map(str, size))


def _sides(value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        value = value.lower().split("x")
    return listed(integer(1)).convert(value)


def _size(value: Any) -> Size:
    sides = _sides(value)
    _require(len(sides) <= 2)
    return sides[0], sides[-1]


def _shape(value: Any) -> tuple[int, ...]:
    sides = _sides(value)
    _require(len(sides) in (2, 3))
    return sides if len(sides) == 3 else (*sides, 1)


def _bytes(value: Any) -> int:
    text = str(value).strip().upper().removesuffix("B").removesuffix("I")
    power = "KMGT".find(text[-1:]) + 1
    number = float(text[:-1] if power else text)
    return integer(MIN_BYTES).convert(int(number * 1024**power))


def _shard(value: Any) -> tuple[int, int]:
    if isinstance(value, str):
        value = value.split("/")
    index, count = listed(integer(0)).convert(value)
    _require(index < count)
    return index, count


def _switch(value: Any) -> bool:
    _require(value in (True, False))
    return bool(value)


def _text(value: Any) -> str:
    _require(isinstance(value, str))
    return value


def _positive(value: Any) -> float:
    _require(1e-20 <= float(value) <= 1e20)
    return float(value)


def _fraction(value: Any) -> float:
    _require(0 <= float(value) < 1)
    return float(value)


BYTES = Parser("SIZE", "an amount such as 500M or 2G", _bytes, "Number")
SHARD = Parser("I/N", "I/N, where I counts from 0 and is below N", _shard, "Several")
SIZE = Parser("HxW", "a size such as 7 or 7x5", _size, "Several", show=show_size)
SHAPE = Parser("HxW[xC]", "a shape such as 28x28 or 32x32x3", _shape, "Several", show=show_size)
SWITCH = Parser("", "true or false", _switch, "Switch")
TEXT = Parser("TEXT", "text", _text)
PATH = Parser("PATH", "a path", os.fspath, "File")
PATHS = repeated("PATH", os.fspath)._replace(keyword_type="Files")
POSITIVE = Parser("X", "a number from 1e-20 to 1e20", _positive, "Number")
FRACTION = Parser("X", "at least 0 and below 1 (for 5%, write 0.05)", _fraction, "Number")
