"""--report: scores, figures, settings and the command that gave them, as one HTML page."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hybridnet_cli import __version__
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.protocol import Trial
from hybridnet_cli.pipeline.training import Outcome
from hybridnet_cli.report import charts
from hybridnet_cli.report.figure_data import FigureData, NothingToDraw
from hybridnet_cli.report.figures import FIGURES
from hybridnet_cli.report.heatmaps import hits, misses
from hybridnet_cli.report.page import Page, command_of
from hybridnet_cli.report.summaries import CLASS_COLUMNS, class_rows, headline, percent
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.commands import as_flags
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import write_bytes
from hybridnet_cli.store.contents import contents_of
from hybridnet_cli.validation.results import Scores

RESOURCE_FLAGS = "--threads=", "--memory="
REPORTED = {name: FIGURES[name] for name in ("tradeoff", "confusion", "mistakes")}
REPORTED |= {"heat maps of hits": hits, "heat maps of misses": misses}
REPORTED |= {name: draw for name, draw in FIGURES.items() if name not in ("heatmap", "roc")}


class Report:
    """Made before the work starts, so that a name that is taken is refused in time."""

    def __init__(self, job: Job, command: str, arguments: Sequence[object]) -> None:
        self.path, self.title = output_path(job.given["report"]), f"hybridnet {command}"
        flags = as_flags(command, job.without("report", "force").given)
        self.command = shlex.join(["hybridnet", command, *map(str, arguments), *flags])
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
        page.table((scores.get("about", {}) | headline(scores)).items())
        for paragraph in *scores["notes"], *scores.get("advice", ()):
            page.text("p", paragraph)
        if len(trials) > 1 and scores["count"]:
            errors = ", ".join(percent(trial["error"]) for trial in trials)
            page.text("p", f"The trials' errors are {errors}. All that follows is of the first.")
        if "roc" in scores:
            page.figure("roc", charts.roc(scores))
        elif scores["count"]:
            page.text("h2", "Classes")
            page.table(class_rows(trials[0]), CLASS_COLUMNS)
            page.text("h2", "Figures")
            for name, draw in REPORTED.items():
                with suppress(NothingToDraw):
                    page.figure(name, draw(data))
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
        write_bytes(self.path, [page.html().encode(errors="backslashreplace")])
        log.info(f"wrote {self.path}")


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
