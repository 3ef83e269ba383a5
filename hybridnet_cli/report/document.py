"""--report: scores, figures, settings and the command that gave them, as one HTML page."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
from importlib.resources import files as package_files
from typing import Any

from hybridnet_cli import __version__
from hybridnet_cli.report import charts
from hybridnet_cli.report.figure_data import FigureData, NothingToDraw
from hybridnet_cli.report.figures import FIGURES
from hybridnet_cli.report.heatmaps import hits, misses
from hybridnet_cli.report.mistakes import add_mistakes
from hybridnet_cli.report.page import Page
from hybridnet_cli.report.summaries import (
    CLASS_COLUMNS,
    class_rows,
    commonest_confusion,
    headline,
    plain_summary,
)
from hybridnet_cli.tasks.pass_fail import ANOMALY
from hybridnet_cli.validation.results import Scores

EVIDENCE = {"heat maps of hits": hits, "heat maps of misses": misses}
EVIDENCE_KEY = (
    "Under each image, red marks what speaks for the class named there, and blue what speaks "
    "against it. The ring is where the evidence is strongest."
)
SHOWN_ELSEWHERE = "tradeoff", "confusion", "mistakes", "heatmap", "roc"
TECHNICAL = {name: draw for name, draw in FIGURES.items() if name not in SHOWN_ELSEWHERE}


def report_html(
    title: str,
    command: str,
    scores: Scores,
    data: FigureData,
    facts: Mapping[str, Any],
    reasons: Sequence[str] = (),
    further_steps: Sequence[str] = (),
) -> str:
    """Write the report as one page.

    `facts` describe the model's file, and `reasons` say why its views were chosen. `further_steps`
    is advice to add to that of the scores.
    """
    page = Page(title)
    page.parts.append(package_files(__package__).joinpath("report.html").read_text("utf-8"))
    verdict, *remarks = plain_summary(scores)
    page.parts.append(f'<p class="verdict"><b>{escape(verdict)}</b></p>')
    page.text("p", " ".join(remarks))
    if scores["notes"]:
        page.text("h2", "Warnings")
        notes = "".join(f"<li>{escape(note)}</li>" for note in scores["notes"])
        page.parts.append(f'<ul class="warnings">{notes}</ul>')

    steps = list(scores.get("advice", ()))
    if scores["count"] and data.predictions and len(data.predictions.mistakes()):
        steps.append("Look through the mistakes below: is the model wrong, or the label?")
    _add_next_steps(page, [*steps, *further_steps])
    _add_scores(page, scores, data)

    page.text("h2", "Settings")
    if reasons:
        with page.folded("Why these settings were chosen"):
            page.table([reason] for reason in reasons)
    with page.folded("All settings"):
        shown = {name: value for name, value in facts.items() if name not in ("classes", "parents")}
        page.table(_flat(shown))

    page.text("h2", "To repeat this")
    page.text("p", f"With hybridnet {__version__}, from the same folder:")
    page.text("pre", command)
    return page.html()


def _add_next_steps(page: Page, steps: Sequence[str]) -> None:
    if steps:
        page.text("h2", "What to do next")
    for step in steps:
        paragraph, _, command = step.partition("\n")
        page.text("p", paragraph)
        if command:
            page.text("pre", command)


def _add_scores(page: Page, scores: Scores, data: FigureData) -> None:
    page.text("h2", "Scores")
    page.table((headline(scores) | scores.get("about", {})).items())
    if "roc" in scores:
        page.figure("roc", charts.roc(scores))
        return
    if not scores["count"]:
        return

    _add_figures(page, data, {"tradeoff": FIGURES["tradeoff"]})
    first_trial = scores.get("trials", [scores])[0]
    if "pass_fail" not in scores or first_trial["classes"][1:] != [ANOMALY]:
        _add_classes(page, first_trial)
    add_mistakes(page, data)
    _add_evidence(page, data)
    with page.folded("More figures, for specialists"):
        _add_figures(page, data, TECHNICAL)


def _add_classes(page: Page, scores: Scores) -> None:
    page.text("h2", "Classes")
    page.text(
        "p",
        "Precision is how often a label is right. Recall is the share of a class that is found. "
        "Specificity is the share of the other images that are not taken for it.",
    )
    page.table(class_rows(scores), CLASS_COLUMNS, "numbers")
    if confusion := commonest_confusion(scores):
        page.text("p", f"The commonest confusion: {confusion}.")
    if len(scores["classes"]) <= charts.MOST_WRITTEN:
        page.text("h3", "What each class was taken for")
        page.matrix(scores["classes"], scores["confusion"])


def _add_evidence(page: Page, data: FigureData) -> None:
    """The heading stands only if a figure follows it."""
    start = len(page.parts)
    _add_figures(page, data, EVIDENCE)
    if len(page.parts) > start:
        page.parts.insert(start, f"<h2>Where the model looks</h2>\n<p>{EVIDENCE_KEY}</p>")


def _add_figures(
    page: Page, data: FigureData, figures: Mapping[str, Callable[[FigureData], charts.Figure]]
) -> None:
    for name, draw in figures.items():
        with suppress(NothingToDraw):
            page.figure(name, draw(data))


def _flat(facts: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, str]]:
    for name, value in facts.items():
        if name == "branches":
            for number, branch in enumerate(value, 1):
                yield f"{above}branch {number}", ", ".join(map(" ".join, _flat(branch)))
        elif isinstance(value, dict) and name != "layout":
            yield from _flat(value, "" if name == "settings" else f"{above}{name}: ")
        elif name not in ("layout", "losses") and value is not None:
            yield above + name, value if isinstance(value, str) else json.dumps(value)
