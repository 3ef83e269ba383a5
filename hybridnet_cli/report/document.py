"""The report is one HTML page with a job's scores, figures, settings and command."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
from typing import Any

from hybridnet_cli import __version__
from hybridnet_cli.report import charts
from hybridnet_cli.report.evidence import add_heat_maps
from hybridnet_cli.report.figure_data import FigureData, NothingToDraw
from hybridnet_cli.report.figures import FIGURES
from hybridnet_cli.report.mistakes import add_mistakes
from hybridnet_cli.report.page import Page
from hybridnet_cli.report.summaries import (
    CLASS_COLUMNS,
    class_rows,
    commonest_confusion,
    detail_table,
    has_class_table,
    headline,
    plain_summary,
    threshold_rows,
    weakness,
)
from hybridnet_cli.validation.results import Scores, first_trial

MAIN_FIGURES = "tradeoff", "scatter", "precision-recall"  # Each is for one task.
SHOWN_ELSEWHERE = *MAIN_FIGURES, "boxes", "tiles", "confusion", "mistakes", "heatmap", "roc"
TECHNICAL_FIGURES = {name: draw for name, draw in FIGURES.items() if name not in SHOWN_ELSEWHERE}


def report_html(
    page: Page,
    command: str,
    scores: Scores,
    data: FigureData,
    facts: Mapping[str, Any],
    reasons: Sequence[str] = (),
    further_steps: Sequence[str] = (),
) -> str:
    """Add the report to a new page, and return the whole page.

    `facts` describe the model's file, and `reasons` say why its views were chosen. `further_steps`
    is advice to add to that of the scores.
    """
    _add_summary(page, scores)

    steps = list(scores.get("advice", ()))
    if scores["count"] and data.predictions and len(data.predictions.mistakes()):
        steps.append("Look through the mistakes below: is the model wrong, or the label?")
    _add_next_steps(page, [*steps, *further_steps])

    _add_scores(page, scores, data)
    _add_settings(page, facts, reasons)

    page.add_text("h2", "To repeat this")
    page.add_text("p", f"With hybridnet {__version__}, from the same folder:")
    page.add_text("pre", command)
    return page.html()


def _add_summary(page: Page, scores: Scores) -> None:
    """Add the result in plain sentences, and then any warnings."""
    if weakness(scores):
        page.add_html(f'<p class="weakness" role="alert">{escape(weakness(scores))}</p>')
    verdict, *remarks = plain_summary(scores)
    page.add_html(f'<p class="verdict"><b>{escape(verdict)}</b></p>')
    page.add_text("p", " ".join(remarks))
    if scores["notes"]:
        page.add_text("h2", "Warnings")
        notes = "".join(f"<li>{escape(note)}</li>" for note in scores["notes"])
        page.add_html(f'<ul class="warnings">{notes}</ul>')


def _add_next_steps(page: Page, steps: Sequence[str]) -> None:
    """Add the advice. Each step is a paragraph, which a line with a command may follow."""
    if steps:
        page.add_text("h2", "What to do next")
    for step in steps:
        paragraph, _, command = step.partition("\n")
        page.add_text("p", paragraph)
        if command:
            page.add_text("pre", command)


def _add_scores(page: Page, scores: Scores, data: FigureData) -> None:
    """Add the table of scores, and every table and figure that explains them."""
    page.add_text("h2", "Scores")
    lines = headline(scores) | scores.get("about", {})
    page.add_table(lines.items())
    if "roc" in scores:
        page.add_figure("roc", charts.roc(scores))
        return
    if not scores["count"]:
        return

    _add_thresholds(page, scores)
    _add_figures(page, data, {name: FIGURES[name] for name in MAIN_FIGURES})
    if detail_table(scores):
        header, *rows = detail_table(scores)
        page.add_table(rows, header, css_class="numbers")
    if has_class_table(scores):
        _add_classes(page, first_trial(scores))
    if data.panels:
        page.add_text("h2", "The images with the most mistakes")
        page.add_text("p", "Check each false find: it may be a real object that nobody marked.")
        page.add_figure("boxes", FIGURES["boxes"](data))
        return
    add_mistakes(page, data)
    add_heat_maps(page, data)
    with page.collapsed("More figures, for specialists"):
        _add_figures(page, data, TECHNICAL_FIGURES)


def _add_thresholds(page: Page, scores: Scores) -> None:
    rows = threshold_rows(scores)
    if not rows:
        return
    page.add_text("h2", "Other thresholds")
    page.add_text(
        "p",
        "A part fails if its score is above the threshold. To use another one, give it to "
        "classify or serve as --threshold. The curve below shows every threshold. The AUC is the "
        "area under it: the chance that a faulty part scores higher than a good one.",
    )
    page.add_table(rows[1:], rows[0], css_class="numbers")


def _add_classes(page: Page, scores: Scores) -> None:
    page.add_text("h2", "Classes")
    page.add_text(
        "p",
        "Precision is how often a label is right. Recall is the share of a class that is found. "
        "Specificity is the share of the other images that are not taken for it.",
    )
    page.add_table(class_rows(scores), CLASS_COLUMNS, css_class="numbers")

    confusion = commonest_confusion(scores)
    if confusion:
        page.add_text("p", f"The commonest confusion: {confusion}.")
    if len(scores["classes"]) <= charts.MAX_LEGIBLE_CLASSES:
        page.add_text("h3", "What each class was taken for")
        page.add_confusion_matrix(scores["classes"], scores["confusion"])


def _add_figures(
    page: Page, data: FigureData, figures: Mapping[str, Callable[[FigureData], charts.Figure]]
) -> None:
    """Add those of these figures that can be drawn from the data."""
    for name, draw in figures.items():
        with suppress(NothingToDraw):
            page.add_figure(name, draw(data))


def _add_settings(page: Page, facts: Mapping[str, Any], reasons: Sequence[str]) -> None:
    page.add_text("h2", "Settings")
    if reasons:
        with page.collapsed("Why these settings were chosen"):
            page.add_table([reason] for reason in reasons)
    with page.collapsed("All settings"):
        shown = {name: value for name, value in facts.items() if name not in ("classes", "parents")}
        page.add_table(_flatten(shown))


def _flatten(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield nested facts as rows of a name and a value. Each branch gets a single row."""
    for name, value in facts.items():
        if name == "branches":
            for number, branch in enumerate(value, 1):
                settings = [f"{key} {text}" for key, text in _flatten(branch)]
                yield f"{prefix}branch {number}", ", ".join(settings)
        elif isinstance(value, dict) and name != "layout":
            inner_prefix = "" if name == "settings" else f"{prefix}{name}: "
            yield from _flatten(value, inner_prefix)
        elif name not in ("layout", "losses") and value is not None:
            text = value if isinstance(value, str) else json.dumps(value)
            yield prefix + name, text
