"""Labels that are numbers, as people write them."""

import re
from collections.abc import Iterable
from math import isfinite

NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# `1,234` has three decimals in much of Europe, and is over a thousand elsewhere.
COMMA_OR_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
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


def unclear_comma(texts: Iterable[str]) -> str | None:
    """Return a number whose comma may separate thousands, unless the others show what it means."""
    texts = set(texts) - {"", "0"}
    with_comma = sorted(text for text in texts if "," in text)
    unclear = list(filter(COMMA_OR_THOUSANDS.fullmatch, with_comma))
    has_decimal_comma = any(not THOUSANDS_BY_COMMA.fullmatch(text) for text in with_comma)
    if not unclear or has_decimal_comma or len(unclear) == len(texts):
        return None
    return unclear[0]


def are_mostly_numbers(texts: Iterable[str]) -> bool:
    """Tell whether at most a fifth of the texts that are not blank fail to be numbers."""
    is_number = [parse_number(text) is not None for text in texts if text]
    return bool(is_number) and sum(is_number) >= 0.8 * len(is_number)


def has_fractions(texts: Iterable[str]) -> bool:
    """Tell whether any of the texts is a number that is not whole."""
    values = map(parse_number, set(texts))
    return any(value is not None and not value.is_integer() for value in values)
