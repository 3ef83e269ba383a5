"""Labels that are numbers, as people write them."""

import re
from collections.abc import Iterable
from math import isfinite

NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# `1,234` has three decimals in much of Europe, and is over a thousand elsewhere.
DECIMALS_OR_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[,.][0-9]{3}")
NUMBER_WITH_UNIT = re.compile(r"(?P<number>[+−-]?[0-9][0-9.,]*)\s*(?P<unit>%|°?[^\W\d]+|°)")
THOUSANDS_BY_COMMA = re.compile(r"[+-]?[0-9]{1,3}(,[0-9]{3})+(\.[0-9]+)?")
THOUSANDS_BY_POINT = re.compile(r"[+-]?[0-9]{1,3}(\.[0-9]{3})+(,[0-9]+)?")


def parse_number(text: str) -> float | None:
    """Read a finite number, or return None. A lone comma is a decimal comma."""
    text = text.strip().replace("−", "-")
    if text.count(",") + text.count(".") > 1:
        if THOUSANDS_BY_COMMA.fullmatch(text):
            text = text.replace(",", "")
        elif THOUSANDS_BY_POINT.fullmatch(text):
            text = text.replace(".", "")
    text = text.replace(",", ".")
    if NUMBER.fullmatch(text) and isfinite(float(text)):
        return float(text)
    return None


def number_text(value: float) -> str:
    """Write a number in the one way in which labels spell it."""
    return f"{value + 0:.15g}"  # Adding 0 turns −0 into 0.


def without_shared_unit(texts: Iterable[str]) -> list[str]:
    """Take a unit, such as `mm` or `%`, off the texts if every number that has one has the same."""
    texts = list(texts)
    matches = list(map(NUMBER_WITH_UNIT.fullmatch, texts))
    if len({match["unit"] for match in matches if match}) != 1:
        return texts
    return [match["number"] if match else text for match, text in zip(matches, texts, strict=True)]


def unclear_separator(texts: Iterable[str]) -> str | None:
    """Return a number whose comma or point may separate thousands, if the others leave it open."""
    texts = set(texts)
    with_comma = sorted(text for text in texts if "," in text)
    if all(map(THOUSANDS_BY_COMMA.fullmatch, with_comma)):
        for text in filter(DECIMALS_OR_THOUSANDS.fullmatch, with_comma):
            return text

    # A point is a decimal point, unless it makes 1.089 far smaller than a 555 beside it.
    with_point = sorted(text for text in texts if "." in text)
    whole = [int(text) for text in texts if text.isdecimal() and int(text)]
    if with_point and whole and all(map(DECIMALS_OR_THOUSANDS.fullmatch, with_point)):
        largest = max(abs(parse_number(text) or 0) for text in with_point)
        return with_point[0] if largest < max(whole) < 1000 and max(whole) >= 100 else None
    return None


def are_mostly_numbers(texts: Iterable[str]) -> bool:
    """Tell whether at most a fifth of the texts that are not blank fail to be numbers."""
    is_number = [parse_number(text) is not None for text in without_shared_unit(texts) if text]
    return bool(is_number) and sum(is_number) >= 0.8 * len(is_number)


def has_fractions(texts: Iterable[str]) -> bool:
    """Tell whether any of the texts is a fraction. Beside 1.1, a 1.10 shows that they are codes."""
    values = map(parse_number, set(without_shared_unit(texts)))
    fractions = [value for value in values if value is not None and not value.is_integer()]
    return bool(fractions) and len(set(fractions)) == len(fractions)
