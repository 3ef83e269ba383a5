"""These functions keep the text in a table's cell from being run as a spreadsheet's formula."""

import re

FORMULA = re.compile(r"'*\s*[=+\-@]")
# These may start as a formula does, but are harmless.
NUMBER_OR_SIGN = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?|[+-]")


def as_cell(text: str) -> str:
    """Return the text, with an apostrophe in front if a spreadsheet would run it as a formula."""
    if FORMULA.match(text) and not NUMBER_OR_SIGN.fullmatch(text):
        return f"'{text}"
    return text


def from_cell(cell: str) -> str:
    """Return the text from which `as_cell` made this cell."""
    unescaped = cell[1:]
    return unescaped if as_cell(unescaped) == cell else cell
