"""--report: scores, figures, settings and the command that gave them, as one HTML page."""

import json
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
from importlib.resources import files as package_files
from itertools import takewhile
from pathlib import Path
from typing import Any

from hybridnet_cli import __version__
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.protocol import Trial
from hybridnet_cli.pipeline.training import Outcome
from hybridnet_cli.report import charts
from hybridnet_cli.report.advice import advice_on_labels, command_on, commonest_confusion
from hybridnet_cli.report.figure_data import FigureData, NothingToDraw
from hybridnet_cli.report.figures import FIGURES
from hybridnet_cli.report.heatmaps import hits, misses
from hybridnet_cli.report.mistakes import add_mistakes
from hybridnet_cli.report.page import Page, command_of
from hybridnet_cli.report.summaries import CLASS_COLUMNS, class_rows, headline, plain_summary
from hybridnet_cli.settings.commands import as_flags
from hybridnet_cli.store import files
from hybridnet_cli.store.contents import contents_of
from hybridnet_cli.validation.predictions import ANOMALY
from hybridnet_cli.validation.results import Scores

RESOURCE_FLAGS = "--threads=", "--memory="
EVIDENCE = {"heat maps of hits": hits, "heat maps of misses": misses}
EVIDENCE_KEY = (
    "Under each image, red marks what speaks for the class named there, and blue what speaks "
    "against it. The ring is where the evidence is strongest."
)
SHOWN_ELSEWHERE = "tradeoff", "confusion", "mistakes", "heatmap", "roc"
TECHNICAL = {name: draw for name, draw in FIGURES.items() if name not in SHOWN_ELSEWHERE}


class Report:
    """Made before the work starts, so that a name that is taken is refused in time."""

    def __init__(self, job: Job, command: str, arguments: Sequence[object]) -> None:
        self.path, self.title = output_path(job.given["report"]), f"hybridnet {command}"
        flags = as_flags(command, job.without("report", "force").given)
        self.command = shlex.join(["hybridnet", command, *map(str, arguments), *flags])
        self.paths = [*map(Path, takewhile(lambda word: word[:2] != "--", map(str, arguments)))]
        self.given, self.is_run = job.given, command == "run"
        earlier = command_of(self.path.read_text("utf-8", "replace")) if self.path.is_file() else ""
        if _normalised_command(earlier) != _normalised_command(self.command):
            job.outputs.new_file(self.path)

    def write_run(
        self, scores: Scores, job: Job, trial: Trial, outcome: Outcome, folder: Path
    ) -> None:
        store, images = ("train.h5", trial.train) if trial.test is None else ("test.h5", trial.test)
        stores = [path for path in [folder / store] if path.exists()]
        data = FigureData(job, folder / "model.h5", stores, bool(trial.splits))
        if outcome.predictions:
            data.images, data.predictions = images, outcome.predictions
        self.write(scores, data, outcome.weighing.reasons)

    def write(self, scores: Scores, data: FigureData, reasons: Sequence[str] = ()) -> None:
        page, trials = Page(self.title), scores.get("trials", [scores])
        page.parts.append(package_files(__package__).joinpath("report.html").read_text("utf-8"))
        verdict, *remarks = plain_summary(scores)
        page.parts.append(f'<p class="verdict"><b>{escape(verdict)}</b></p>')
        page.text("p", " ".join(remarks))
        if scores["notes"]:
            page.text("h2", "Warnings")
            notes = "".join(f"<li>{escape(note)}</li>" for note in scores["notes"])
            page.parts.append(f'<ul class="warnings">{notes}</ul>')
        self._add_next_steps(page, scores, data)
        page.text("h2", "Scores")
        page.table((headline(scores) | scores.get("about", {})).items())
        if "roc" in scores:
            page.figure("roc", charts.roc(scores))
        elif scores["count"]:
            _add_figures(page, data, {"tradeoff": FIGURES["tradeoff"]})
            if "pass_fail" not in scores or trials[0]["classes"][1:] != [ANOMALY]:
                _add_classes(page, trials[0])
            add_mistakes(page, data)
            _add_evidence(page, data)
            with page.folded("More figures, for specialists"):
                _add_figures(page, data, TECHNICAL)
        page.text("h2", "Settings")
        if reasons:
            with page.folded("Why these settings were chosen"):
                page.table([reason] for reason in reasons)
        facts = contents_of(data.file) if files.kind_of(data.file) else {}
        with page.folded("All settings"):
            page.table(_flat({k: v for k, v in facts.items() if k not in ("classes", "parents")}))
        page.text("h2", "To repeat this")
        page.text("p", f"With hybridnet {__version__}, from the same folder:")
        page.text("pre", self.command)
        page.save(self.path)

    def _add_next_steps(self, page: Page, scores: Scores, data: FigureData) -> None:
        steps, labelled = list(scores.get("advice", ())), scores["count"] and "roc" not in scores
        if labelled and len(data.predictions.mistakes()):
            steps.append("Look through the mistakes below: is the model wrong, or the label?")
        has_images = self.is_run or data.inputs
        if has_images and data.kind == "model" and not files.kind_of(self.paths[0]):
            if labelled and not self.is_run and "pass_fail" not in scores:  # run has advised so.
                steps += advice_on_labels(data.predictions, self.paths, self.given)
            command = command_on("classify", [*self.paths, "--model", data.file], self.given)
            steps.append(f"To label new images, name them in place of these:\n{command}")
        if steps:
            page.text("h2", "What to do next")
        for step in steps:
            for tag, text in zip(("p", "pre"), step.split("\n", 1), strict=False):
                page.text(tag, text)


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


def _normalised_command(command: str) -> list[str]:
    """A command's words in any order, without the flags that cannot change its result."""
    return sorted(word for word in command.split() if not word.startswith(RESOURCE_FLAGS))


def _flat(facts: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, str]]:
    for name, value in facts.items():
        if name == "branches":
            for number, branch in enumerate(value, 1):
                yield f"{above}branch {number}", ", ".join(map(" ".join, _flat(branch)))
        elif isinstance(value, dict) and name != "layout":
            yield from _flat(value, "" if name == "settings" else f"{above}{name}: ")
        elif name not in ("layout", "losses") and value is not None:
            yield above + name, value if isinstance(value, str) else json.dumps(value)
