"""Results as text: JSON for programs, aligned tables for people."""

import json
import re
import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

from hybridnet_cli.report.summaries import CLASS_COLUMNS, class_rows, comparison_lines, headline
from hybridnet_cli.validation.predictions import ANOMALY
from hybridnet_cli.validation.results import Scores

WIDEST_MATRIX = MOST_LISTED = 20


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result))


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
    for name, text in scores.get("about", {}).items():
        print(f"{name:<19}{_printable(text)}\n")
    if scores.get("confusion") and "pass_fail" not in scores:
        _print_classes(scores)
    print_headline(scores)
    _print_known_faults(scores)


def _print_comparison(scores: Scores) -> None:
    changed = {"fixed": scores["comparison"]["fixed"], "broken": scores["comparison"]["broken"]}
    for change, ids in changed.items():
        for name in ids[:MOST_LISTED]:
            print(f"{change:<19}{_printable(name)}")
        if len(ids) > MOST_LISTED:
            print(f"{change:<19}and {len(ids) - MOST_LISTED:,} more, which --json lists")
    print()
    for name, text in comparison_lines(scores).items():
        print(f"{name:<19}{_printable(text)}")


def print_run(scores: Scores) -> None:
    """What was done, the classes, the headline, and what to do next."""
    for name, text in scores["about"].items():
        print(f"{name:<19}{_printable(text)}")
    print()
    first = scores["trials"][0]
    if scores["count"] and "pass_fail" not in scores:
        from hybridnet_cli.report.advice import commonest_confusion

        print("In the first trial:\n" * (len(scores["trials"]) > 1), end="")
        _print_classes(first)
        if confusion := commonest_confusion(first):
            print(f"The commonest confusion: {confusion}.\n")
    print_headline(scores)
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
    matrix = [f"as {keys[0]}", *keys[1:]]
    _print_aligned(
        [CLASS_COLUMNS + (matrix if len(names) <= WIDEST_MATRIX else ["taken for"]), *rows]
    )
    print()


def print_headline(scores: Scores) -> None:
    for name, value in headline(scores).items():
        print(f"{name:<19}{value}")


def _print_aligned(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("  ".join([first.ljust(widths[0]), *cells]).rstrip())


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
