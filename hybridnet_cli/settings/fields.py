"""How a setting is declared and checked. A parser takes a flag's text or a Python value."""

import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

from hybridnet_cli.errors import SettingsError

Size = tuple[int, int]

LARGEST_WHOLE = 2**63 - 1


class Parser(NamedTuple):
    metavar: str
    expected: str
    convert: Callable[[Any], Any]  # Raises ValueError or TypeError.
    many: bool = False  # whether its flag may be repeated
    show: Callable[[Any], str] = str  # A converted value as a flag's text.
    words: tuple[str, ...] = ()  # for shell completion


def flag(name: str) -> str:
    return "--" + name.removesuffix("_").replace("_", "-")


def parse(name: str, parser: Parser, value: Any) -> Any:
    try:
        return parser.convert(value)
    except (ValueError, TypeError, ArithmeticError):
        raise SettingsError(f"{flag(name)} must be {parser.expected}, not {value!r}") from None


def setting(parser: Parser, text: str, default: Any = None, short: str | None = None) -> Any:
    """A field of a settings class, with its help text."""
    return field(default=default, metadata={"parser": parser, "help": text, "short": short})


def same_setting(group: type["Settings"], name: str) -> Any:
    """A field that another settings class has already declared."""
    declared = group.__dataclass_fields__[name]
    return field(default=declared.default, metadata=declared.metadata)


@dataclass(frozen=True)
class Settings:
    """A group of settings, each checked when the group is made."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            if (value := getattr(self, declared.name)) is not None:
                parsed = parse(declared.name, declared.metadata["parser"], value)
                object.__setattr__(self, declared.name, parsed)

    @classmethod
    def own(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The entries of `given` that belong to this group."""
        return {f.name: given[f.name] for f in fields(cls) if f.name in given}

    @classmethod
    def pick(cls, given: Mapping[str, Any]) -> Self:
        """This group as `given` has it, and otherwise at its defaults."""
        return cls(**cls.own(given))


def _require(condition: bool, value: Any) -> Any:
    if not condition:
        raise ValueError
    return value


def whole(least: int, most: int = LARGEST_WHOLE) -> Parser:
    def convert(value: Any) -> int:
        number = int(value) if isinstance(value, str) else operator.index(value)
        return _require(least <= number <= most, number)

    limit = "2^63 - 1" if most == LARGEST_WHOLE else f"{most:,}"
    return Parser("N", f"a whole number from {least} to {limit}", convert)


def choice(*names: str) -> Parser:
    expected = "one of " + ", ".join(names)
    return Parser("|".join(names), expected, lambda v: _require(v in names, v), words=names)


def listed(item: Parser, empty: bool = False) -> Parser:
    def convert(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [] if value in ("", "none") else value.split(",")
        items = value if hasattr(value, "__iter__") else [value]
        return _require(empty or len(items) > 0, tuple(map(item.convert, items)))

    def show(values: tuple[Any, ...]) -> str:
        return ",".join(map(item.show, values)) or "none"

    expected = f"a list with commas, each {item.expected}"
    return Parser(f"{item.metavar},...", expected, convert, show=show, words=item.words)


def repeated(metavar: str, item: Callable[[Any], str] = str) -> Parser:
    """For a flag that may be given several times: one value, or a list of them."""

    def convert(value: Any) -> tuple[str, ...]:
        return tuple(map(item, value if isinstance(value, list | tuple) else [value]))

    return Parser(metavar, "one value or a list", convert, many=True)


def _sides(value: Any) -> tuple[int, ...]:
    return listed(whole(1)).convert(value.lower().split("x") if isinstance(value, str) else value)


def _size(value: Any) -> Size:
    sides = _sides(value)
    return _require(len(sides) <= 2, (sides[0], sides[-1]))


def _shape(value: Any) -> tuple[int, ...]:
    sides = _sides(value)
    return _require(len(sides) in (2, 3), (*sides, 1)[:3])


def _bytes(value: Any) -> int:
    text = str(value).strip().upper().removesuffix("B").removesuffix("I")
    power = "KMGT".find(text[-1:]) + 1
    return whole(2**20).convert(int(float(text[:-1] if power else text) * 1024**power))


def _shard(value: Any) -> tuple[int, int]:
    index, count = listed(whole(0)).convert(value.split("/") if isinstance(value, str) else value)
    return _require(index < count, (index, count))


def show_size(size: tuple[int, ...]) -> str:
    return "x".join(map(str, size))


BYTES = Parser("SIZE", "an amount such as 500M or 2G", _bytes)
SHARD = Parser("I/N", "I/N, where I counts from 0 and is below N", _shard)
SIZE = Parser("HxW", "a size such as 7 or 7x5", _size, show=show_size)
SHAPE = Parser("HxW[xC]", "a shape such as 28x28 or 32x32x3", _shape, show=show_size)
SWITCH = Parser("", "true or false", lambda v: _require(v in (True, False), bool(v)))
TEXT = Parser("TEXT", "text", lambda v: _require(isinstance(v, str), v))
PATH = Parser("PATH", "a path", os.fspath)
PATHS = repeated("PATH", os.fspath)
POSITIVE = Parser(
    "X", "a number from 1e-20 to 1e20", lambda v: _require(1e-20 <= float(v) <= 1e20, float(v))
)
FRACTION = Parser("X", "at least 0 and below 1", lambda v: _require(0 <= float(v) < 1, float(v)))
