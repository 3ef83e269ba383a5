"""Results as text: JSON for programs, aligned tables for people."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hybridnet_cli.data.tables.cells import as_cell
from hybridnet_cli.report.summaries import (
    CLASS_COLUMNS,
    class_rows,
    commonest_confusion,
    comparison_lines,
    headline,
)
from hybridnet_cli.runtime.text import table_line
from hybridnet_cli.tasks.pass_fail import ANOMALY
from hybridnet_cli.validation.results import Scores

WIDEST_MATRIX = 20  # classes. With more, each row names only its commonest confusion.
MOST_LISTED = 20  # images that a new model has fixed, and that it has broken


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result))


def print_tsv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in header, *rows:
        print(table_line([as_cell(cell) for cell in row]))


def print_facts(facts: Mapping[str, Any], indent: str = "") -> None:
    for name, value in facts.items():
        if isinstance(value, dict):
            print(f"{indent}{name}:")
            print_facts(value, indent + "  ")
        else:
            shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            print(f"{indent}{name}: {shown}")


def print_scores(scores: Scores) -> None:
    """The confusion matrix and the classes first, so that the headline is the last thing seen."""
    if "comparison" in scores:
        return _print_comparison(scores)
    if "about" in scores:
        _print_lines(scores["about"].items())
        print()
    if scores.get("confusion") and "pass_fail" not in scores:
        _print_classes(scores)
    _print_lines(headline(scores).items())
    _print_known_faults(scores)


def _print_comparison(scores: Scores) -> None:
    changed = {"fixed": scores["comparison"]["fixed"], "broken": scores["comparison"]["broken"]}
    for change, ids in changed.items():
        _print_lines((change, name) for name in ids[:MOST_LISTED])
        if len(ids) > MOST_LISTED:
            _print_lines([(change, f"and {len(ids) - MOST_LISTED:,} more, which --json lists")])
    print()
    _print_lines(comparison_lines(scores).items())


def print_run(scores: Scores) -> None:
    """What was done, the classes, the headline, and what to do next."""
    _print_lines(scores["about"].items())
    print()
    first = scores["trials"][0]
    if scores["count"] and "pass_fail" not in scores:
        if len(scores["trials"]) > 1:
            print("In the first trial:")
        _print_classes(first)
        if confusion := commonest_confusion(first):
            print(f"The commonest confusion: {confusion}.\n")
    _print_lines(headline(scores).items())
    _print_known_faults(first)
    for advice in scores["advice"]:
        paragraph, *command = advice.split("\n", 1)
        print(f"\n{textwrap.fill(paragraph, 100, break_on_hyphens=False)}", *command, sep="\n  ")
    model = shlex.quote(first["model"])
    print(f"\nTo classify new images:\n  hybridnet classify IMAGES --model {model}")


def _print_known_faults(scores: Scores) -> None:
    """Pass or fail comes first, so with a good class the classes follow the headline."""
    if "pass_fail" in scores and scores["count"] and scores["classes"][1:] != [ANOMALY]:
        print()
        _print_classes(scores)


def _print_classes(scores: Scores) -> None:
    names = [_printable(name) for name in scores["classes"]]
    rows = [[name, *row[1:]] for name, row in zip(names, class_rows(scores), strict=True)]
    # Where a name is a number, a column's own number would be taken for a name.
    numbered = not any(re.fullmatch(r"[-\d.]+", name) for name in names)
    keys = [str(k + 1) for k in range(len(names))] if numbered else names
    for k, (row, counts) in enumerate(zip(rows, scores["confusion"], strict=True)):
        if len(names) <= WIDEST_MATRIX:
            row[0] = f"{keys[k]:>2} {row[0]}" if numbered else row[0]
            row += [str(count or ".") for count in counts]
        else:
            count, other = max((n, j) for j, n in enumerate(counts) if j != k)
            row.append(f"{names[other]} ({count})" if count else "")
    last_titles = [f"as {keys[0]}", *keys[1:]] if len(names) <= WIDEST_MATRIX else ["taken for"]
    _print_aligned([CLASS_COLUMNS + last_titles, *rows])
    print()


def _print_lines(lines: Iterable[tuple[str, str]]) -> None:
    for name, text in lines:
        print(f"{name:<19}{_printable(text)}")


def _print_aligned(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("  ".join([first.ljust(widths[0]), *cells]).rstrip())


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
