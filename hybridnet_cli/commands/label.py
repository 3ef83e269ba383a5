"""label: a web app in which a person labels a folder of images while a model learns."""

import os
import secrets
import webbrowser
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.data.label_kinds import with_label_kind
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.data.tables.app_format import TABLE_NAME
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.labelling.learner import Learner
from hybridnet_cli.labelling.project import Project, Snapshot
from hybridnet_cli.labelling.session import Session, in_background
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.runtime.shell import shell_word
from hybridnet_cli.settings.fields import PathLike
from hybridnet_cli.settings.general import WorkdirSettings
from hybridnet_cli.settings.keywords import LabelKeywords
from hybridnet_cli.settings.results import PredictSettings, SortSettings
from hybridnet_cli.settings.server import AppSettings
from hybridnet_cli.settings.tasks import CLASSES
from hybridnet_cli.store.workdir import MODEL, REPORT
from hybridnet_cli.web.labelling import LabellingApp, Outcome
from hybridnet_cli.web.server import LOOPBACK, listen, page_guard, run_server


def label(
    folder: PathLike, announce: Callable[[str], object], **settings: Unpack[LabelKeywords]
) -> None:
    """Serve the app until the process is stopped. `announce` gets its address once it is ready."""
    with started("label", settings) as job:
        options = job.settings(AppSettings)
        [path] = path_list(folder)
        if not path.is_dir():
            raise HybridNetError(
                f"{path}: this is not a folder; unpack any archive of images first"
            )

        with listen(LOOPBACK, options.port) as listener:
            project = Project(path, _table_path(job, path), job.reader, job.seed)
            _require_classes(project, job.reader.settings.task)
            session = Session(project, Learner(job.features, job.reader.settings, job.context))
            results = _Results(job, project)
            app = LabellingApp(session, {"save": results.save_model, "sort": results.sort})
            token = secrets.token_urlsafe(16)

            def open_page(origin: str) -> None:
                address = f"{origin}/?token={token}"
                announce(address)
                log.info(
                    f"Open this address in a browser. Labels are saved in {project.table.path} as "
                    "you give them. Press Ctrl+C to stop."
                )
                if options.browser:
                    in_background(webbrowser.open, address)

            with session.working():
                run_server(listener, app.routes, page_guard(token), open_page)
                app.wait_for_job()


def _require_classes(project: Project, task: str | None) -> None:
    """Refuse to start from a table of numbers or tags."""
    listing, labels = project.current
    images = listing.images
    if project.table.is_users_own:
        images = images.with_labels([labels.records[path].label for path in listing.paths])
    kind = with_label_kind(images, task).label_kind
    if kind != CLASSES:
        raise SettingsError(f"{project.folder}: label works only with classes, and not with {kind}")


def _table_path(job: Job, folder: Path) -> Path:
    """Return where the labels are kept. A --labels table of another kind gets a .csv beside it."""
    settings = job.reader.settings
    if settings.limit or settings.split:
        raise SettingsError("label shows every image of the folder; leave out --limit and --split")
    path = Path(settings.labels) if settings.labels else folder / TABLE_NAME
    if path.suffix.lower() != ".csv":
        if not path.is_file():
            raise SettingsError(f"{path}: the name of a new table of labels must end in .csv")
        path = path.with_suffix(".csv")
    if not os.access(path.parent, os.W_OK):
        raise HybridNetError(
            f"{path}: its folder does not exist or cannot be written; give --labels with another "
            "place for the table"
        )
    return path


class _Results:
    """What the app's buttons make: the model with its report, and the sorted folders."""

    def __init__(self, job: Job, project: Project) -> None:
        self._job = job
        self._project = project
        self._workdir = Path(job.settings(WorkdirSettings).workdir)

    def save_model(self) -> Outcome:
        """Write the table, and save a model of it."""
        self._project.write_table()
        return self._run()

    def _run(self) -> Outcome:
        """Do what `run` does with the folder and its table."""
        from hybridnet_cli.commands.run import run
        from hybridnet_cli.report.page import is_our_page
        from hybridnet_cli.report.summaries import plain_summary, weakness

        report = self._workdir / REPORT
        if report.is_file() and is_our_page(report.read_text("utf-8", "replace")):
            report.unlink()  # It is about the model that is being replaced.
        scores = run(self._project.folder, **self._run_settings(), report=report)

        model = (self._workdir / MODEL).absolute()
        flags = f"--model {shell_word(model)} --on-error skip --sort-into sorted"
        sentences = plain_summary(scores)
        if scores["count"] and "not scored" in scores["about"]:
            sentences.insert(
                0, "The model was tested on labelled images that were picked at random."
            )
        return Outcome(
            weakness=weakness(scores),
            paragraphs=[" ".join(sentences)],
            places={"Model": str(model), "Report": str(report.absolute())},
            command=f"hybridnet classify NEW-IMAGES {flags}",
            report=report.read_bytes(),
        )

    def _run_settings(self) -> dict[str, Any]:
        job = self._job
        table = self._project.table.path
        left_out = {*AppSettings.entries_in(job.values), "sort_into", "labels", "label_column"}
        settings = {name: value for name, value in job.values.items() if name not in left_out}
        if table != self._project.folder / TABLE_NAME:
            settings["labels"] = table
        return settings | {"on_error": "skip"}

    def sort(self) -> Outcome:
        """Save the model, and sort every image by its label, or else by that model's."""
        from hybridnet_cli.store.sorting import NO_LABEL_FOLDER, sort_into

        snapshot = self._project.write_table()
        saved = self._run()
        labels = self._completed_labels(snapshot)
        folder = self._new_folder()
        sort_into(folder, snapshot.listing.images, labels, sorted(set(labels) - {""}))

        records = snapshot.labels.records
        own_count = sum(bool(records[path].truth) for path in snapshot.listing.paths)
        left_count = labels.count("")
        sentences = [
            f"Images sorted by your labels: {own_count:,}. By the model's: "
            f"{len(labels) - own_count - left_count:,}."
        ]
        if left_count:
            sentences.append(
                f"Left in {NO_LABEL_FOLDER} for you to look at: {left_count:,}. The model gives no "
                "label to an image that cannot be read, or that is unlike all the labelled ones."
            )
        places = {"Sorted images": str(folder)} | saved.places
        return saved._replace(paragraphs=[" ".join(sentences), *saved.paragraphs], places=places)

    def _completed_labels(self, snapshot: Snapshot) -> list[str]:
        """Return every image's label: that of the table, or else that of the saved model."""
        from hybridnet_cli.store.models import load_model

        listing, labels = snapshot
        names = np.array([labels.records[path].label for path in listing.paths], object)
        model = load_model(self._workdir / MODEL, self._job.device)
        indices = np.flatnonzero(names == "")
        errors = listing.images[indices].read_errors(model.extractor.preprocessing)
        indices = np.delete(indices, list(errors))
        if len(indices):
            names[indices] = model.predict(listing.images[indices], PredictSettings()).labels
        return names.tolist()

    def _new_folder(self) -> Path:
        """Return a folder that does not exist, so that no earlier copy is in the wrong class."""
        images = Path(os.path.abspath(self._project.folder))
        requested = self._job.settings(SortSettings).sort_into
        first = Path(os.path.abspath(requested or f"{images}-sorted"))
        if first.resolve().is_relative_to(images.resolve()):
            raise HybridNetError(f"{first}: give --sort-into a folder that is not among the images")
        numbered = (first.with_name(f"{first.name}-{number}") for number in count(2))
        return next(path for path in chain([first], numbered) if not path.exists())
