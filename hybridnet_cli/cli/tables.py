"""These functions print results: as JSON or TSV for programs, and as aligned tables for people."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hybridnet_cli.data.tables.cells import as_cell
from hybridnet_cli.report.summaries import (
    CLASS_COLUMNS,
    class_rows,
    commonest_confusion,
    comparison_lines,
    detail_table,
    has_class_table,
    headline,
    threshold_rows,
)
from hybridnet_cli.runtime.shell import shell_word
from hybridnet_cli.runtime.text import table_line
from hybridnet_cli.validation.results import Scores, first_trial

MAX_MATRIX_CLASSES = 20  # With more classes, each row names only its commonest confusion.
MAX_LISTED_IMAGES = 20  # A comparison lists this many fixed images, and as many broken ones.
NAME_WIDTH = 19  # of the column at the left of a summary
TEXT_WIDTH = 100
NUMBER = re.compile(r"[-\d.]+")


def print_json(result: Mapping[str, Any]) -> None:
    """Print a result as one line of JSON."""
    print(json.dumps(result))


def print_tsv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a tab-separated table, in which no cell can be taken for a spreadsheet's formula."""
    for row in header, *rows:
        print(table_line([as_cell(cell) for cell in row]))


def print_facts(facts: Mapping[str, Any], indent: str = "") -> None:
    """Print the result of `info`, with nested facts indented."""
    for name, value in facts.items():
        if isinstance(value, dict):
            print(f"{indent}{name}:")
            print_facts(value, indent + "  ")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            print(f"{indent}{name}: {text}")


def print_scores(scores: Scores) -> None:
    """Print the result of `evaluate`. The classes come first, so that the headline is seen last."""
    if "comparison" in scores:
        _print_comparison(scores)
        return
    if "about" in scores:
        _print_lines(scores["about"])
        print()
    if has_class_table(scores) and "pass_fail" not in scores:
        _print_classes(scores)
    _print_details(scores)
    _print_thresholds(scores)
    _print_lines(headline(scores))
    _print_known_faults(scores)


def _print_comparison(scores: Scores) -> None:
    _print_ids("fixed", scores["comparison"]["fixed"])
    _print_ids("broken", scores["comparison"]["broken"])
    print()
    _print_lines(comparison_lines(scores))


def _print_ids(name: str, ids: list[str]) -> None:
    for image_id in ids[:MAX_LISTED_IMAGES]:
        _print_line(name, image_id)
    if len(ids) > MAX_LISTED_IMAGES:
        _print_line(name, f"and {len(ids) - MAX_LISTED_IMAGES:,} more, which --json lists")


def print_run(scores: Scores) -> None:
    """Print the result of `run`: what was done, the classes, the headline and what to do next."""
    _print_lines(scores["about"])
    print()

    trial = first_trial(scores)
    if has_class_table(trial) and "pass_fail" not in scores:
        if len(scores["trials"]) > 1:
            print("In the first trial:")
        _print_classes(trial)
        confusion = commonest_confusion(trial)
        if confusion:
            print(f"The commonest confusion: {confusion}.\n")
    _print_details(scores)
    _print_thresholds(scores)
    _print_lines(headline(scores))
    _print_known_faults(trial)

    for advice in scores["advice"]:
        _print_advice(advice)
    model = shell_word(Path(trial["model"]))
    print(f"\nTo classify new images:\n  hybridnet classify IMAGES --model {model}")


def _print_advice(advice: str) -> None:
    """Print a paragraph, and any command after it. That is not wrapped, so it can be pasted."""
    paragraph, _, command = advice.partition("\n")
    print()
    print(textwrap.fill(paragraph, TEXT_WIDTH, break_on_hyphens=False))
    if command:
        print(f"  {command}")


def _print_details(scores: Scores) -> None:
    rows = detail_table(scores)
    if rows:
        _print_aligned([list(map(_printable, row)) for row in rows])
        print()


def _print_thresholds(scores: Scores) -> None:
    rows = threshold_rows(scores)
    if rows:
        _print_aligned(rows)
        print()


def _print_known_faults(scores: Scores) -> None:
    """Print the classes of a model with a good class. They matter less than pass or fail."""
    if "pass_fail" in scores and has_class_table(scores):
        print()
        _print_classes(scores)


def _print_classes(scores: Scores) -> None:
    """Print a row for each class, with its scores and what its images were taken for."""
    names = [_printable(name) for name in scores["classes"]]
    if len(names) <= MAX_MATRIX_CLASSES:
        row_titles, column_titles = _matrix_titles(names)
        confusions = [_matrix_row(counts) for counts in scores["confusion"]]
    else:
        row_titles = names
        column_titles = ["taken for"]
        confusions = [
            [_commonest_mistake(names, index, counts)]
            for index, counts in enumerate(scores["confusion"])
        ]

    rows = [CLASS_COLUMNS + column_titles]
    for title, cells, confusion in zip(row_titles, class_rows(scores), confusions, strict=True):
        rows.append([title, *cells[1:], *confusion])
    _print_aligned(rows)
    print()


def _matrix_titles(names: list[str]) -> tuple[list[str], list[str]]:
    """Return the titles of a confusion matrix's rows, and those of its columns.

    To keep the columns narrow, the classes are numbered. They are not if any name is itself a
    number, because a column's number would then be taken for a name.
    """
    if any(NUMBER.fullmatch(name) for name in names):
        keys = names
        row_titles = names
    else:
        keys = [str(number) for number in range(1, len(names) + 1)]
        row_titles = [f"{key:>2} {name}" for key, name in zip(keys, names, strict=True)]
    return row_titles, [f"as {keys[0]}", *keys[1:]]


def _matrix_row(counts: list[int]) -> list[str]:
    return [str(count) if count else "." for count in counts]


def _commonest_mistake(names: list[str], true_index: int, counts: list[int]) -> str:
    """Name the class for which a class was most often mistaken, from its row of the matrix."""
    mistakes = [(count, index) for index, count in enumerate(counts) if index != true_index]
    count, index = max(mistakes)
    return f"{names[index]} ({count})" if count else ""


def _print_lines(lines: Mapping[str, str]) -> None:
    for name, text in lines.items():
        _print_line(name, text)


def _print_line(name: str, text: str) -> None:
    print(f"{name:<{NAME_WIDTH}}{_printable(text)}")


def _print_aligned(rows: list[list[str]]) -> None:
    """Print a table, with its first column aligned to the left and the others to the right."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    for row in rows:
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        cells[0] = row[0].ljust(widths[0])
        print("  ".join(cells).rstrip())


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
