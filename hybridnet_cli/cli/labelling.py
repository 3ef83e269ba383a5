"""The commands that help with labels."""

from collections.abc import Iterable, Sequence
from typing import Any

import hybridnet_cli as api
from hybridnet_cli.cli.options import command, inputs
from hybridnet_cli.data.tables.cells import as_cell
from hybridnet_cli.validation.text import table_line


@command("audit", "sample_data/train --report audit.html")
@inputs("IMAGES")
def audit(inputs: tuple[str, ...], **settings: Any) -> None:
    """List likely wrong labels, look-alikes and outliers.

    Prints a TSV of id, issue, score and detail, the worst first within each issue. Unreadable
    images are listed as outliers. No file of yours is changed.
    """
    found = api.audit(inputs, **settings)
    rows = ((name, issue, f"{score:.3f}", detail) for name, issue, score, detail in found)
    _print_table(["id", "issue", "score", "detail"], rows)


@command("suggest", "sample_data/train --unlabelled sample_data/test --count 10 --report next.html")
@inputs("IMAGES")
def suggest(inputs: tuple[str, ...], **settings: Any) -> None:
    """Choose the images to label next.

    It picks from the IMAGES that have no label, and from those of --unlabelled. Prints a TSV of id
    and guess, in the order in which to label. No file of yours is changed.
    """
    _print_table(["id", "guess"], api.suggest(inputs, **settings))


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in header, *rows:
        print(table_line([as_cell(cell) for cell in row]))
