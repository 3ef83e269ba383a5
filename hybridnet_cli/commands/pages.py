"""The files of --report. Each is claimed before any work, so that a refusal comes in time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hybridnet_cli.commands.job import Job
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.report.document import report_html
from hybridnet_cli.report.figure_data import FigureData
from hybridnet_cli.report.objects import DEFAULT_PANELS, worst_panels
from hybridnet_cli.report.page import Page, command_of, is_our_page
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.results import ReportSettings
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import write_bytes
from hybridnet_cli.store.contents import contents_of
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.tasks.object_scores import SearchedImage
from hybridnet_cli.validation.results import Scores

# These flags cannot change a result.
RESOURCE_FLAGS = "--threads=", "--memory="


@dataclass(frozen=True)
class PageFile:
    """The place of an HTML page that is about to be written."""

    path: Path
    command: str  # its name, such as `run`
    command_line: str = ""  # that repeats the job

    @classmethod
    def for_report(cls, job: Job, arguments: Sequence[object]) -> Self:
        """Claim the file of a report. It may replace only a report of the same command."""
        command = job.as_command_line(arguments, leave_out=("report", "force"))
        page = cls(_requested_path(job), job.command, command)
        if _essential_words(command_of(page._old_text())) != _essential_words(command):
            job.outputs.new_file(page.path)
        return page

    @classmethod
    def for_listing(cls, job: Job, inputs: Sequence[Path]) -> Self:
        """Claim the file of the page of `audit` or `suggest`. It may replace an earlier one."""
        page = cls(output_path(_requested_path(job), inputs), job.command)
        if not is_our_page(page._old_text(), page.command):
            job.outputs.new_file(page.path)
        return page

    def _old_text(self) -> str:
        return self.path.read_text("utf-8", "replace") if self.path.is_file() else ""

    def new_page(self, subject: str) -> Page:
        """Start the page, about the images of this name."""
        return Page(self.command, subject)

    def write(self, html: str) -> None:
        """Write the page."""
        write_bytes(self.path, [html.encode(errors="backslashreplace")])
        log.info(f"wrote {self.path}")

    def write_objects(
        self, scores: Scores, images: Dataset, searched: list[SearchedImage], model: Path
    ) -> None:
        """Write the report of a detector, which has searched some of these images."""
        data = FigureData(str(model), images=images, panels=worst_panels(searched, DEFAULT_PANELS))
        page = self.new_page(images.name)
        self.write(report_html(page, self.command_line, scores, data, facts_about(model)))


def facts_about(path: Path) -> Mapping[str, Any]:
    """Return what `info` says of a file, or nothing if it is not one of ours."""
    return contents_of(path) if files.kind_of(path) else {}


def classify_advice(job: Job, paths: Sequence[Path], model: Path) -> list[str]:
    """Show how to use a model on new images, if the command was given images."""
    if files.kind_of(paths[0]):
        return []
    command = job.suggest_command("classify", [*paths, "--model", model])
    return [f"To label new images, name them in place of these:\n{command}"]


def _requested_path(job: Job) -> Path:
    return output_path(job.settings(ReportSettings).report)


def _essential_words(command: str) -> list[str]:
    return sorted(word for word in command.split() if not word.startswith(RESOURCE_FLAGS))
