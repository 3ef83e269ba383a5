"""The work folder: it keeps what the core made, and gives it back while it is up to date."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Self

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.objects.annotated import AnnotatedImages
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.model import Model
from hybridnet_cli.learn.objects.detector import Detector
from hybridnet_cli.learn.recipe import Recipe, training_settings
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.weighing import Weighing
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.context import Checkpoints
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.sources import GroupSettings
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import atomically
from hybridnet_cli.store.files import Header
from hybridnet_cli.store.locking import exclusive_use
from hybridnet_cli.store.models import (
    load_any_model,
    load_extractor,
    load_model,
    read_recipe,
    save_extractor,
    save_model,
)
from hybridnet_cli.store.outputs import HeaderCheck, Outputs
from hybridnet_cli.store.training_groups import TrainingGroups
from hybridnet_cli.store.tuned import TunedFile, weighing_inputs
from hybridnet_cli.store.unfinished import checkpoints_for
from hybridnet_cli.store.writing import Content, write_file

TUNED = "tuned.toml"
FILTERS = "filters.h5"
ENCODER = "encoder.h5"
TRAIN_FEATURES = "train.h5"
TEST_FEATURES = "test.h5"
MODEL = "model.h5"
PREDICTIONS = "preds.h5"
GROUPS = "groups.h5"
REPORT = "report.html"  # of the labelling app
# The embeddings of suggest, and those of audit, which depend on the labels.
EMBEDDINGS = "survey.h5"
LABELLED_EMBEDDINGS = "audit.h5"
RUN_FILES = TUNED, FILTERS, ENCODER, TRAIN_FEATURES, TEST_FEATURES, MODEL, PREDICTIONS, GROUPS


@dataclass(frozen=True, kw_only=True)
class Workdir(Outputs):
    """A folder whose files we may replace. One that the user may still want is copied first.

    Each `load_` method returns None if its file has yet to be written.
    """

    folder: Path

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def subfolder(self, name: str) -> Self:
        """Return a work folder within this one."""
        return replace(self, folder=self / name)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Wait for any other job in the folder, and fail if one changes a file that we rely on."""
        with exclusive_use(self.folder), files.guarding_against_other_jobs():
            yield

    def _make_room(self, out: Path, old: Header, new: Header, is_replaceable: HeaderCheck) -> None:
        """Never refuse, but copy a model of other images, or a file that the user put here."""
        has_other_images = old.parents.get("images") != new.parents.get("images")
        if (old.kind == "model" and has_other_images) or not _is_work_file(out):
            self._keep_copy(out)

    def remove(self, name: str) -> None:
        """Remove one of our files, which would otherwise pass for a part of this run."""
        path = self / name
        if files.kind_of(path):
            if not _is_work_file(path):
                self._keep_copy(path)
            path.unlink()

    def _keep_copy(self, path: Path) -> None:
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()[:8]
        day = date.fromtimestamp(path.stat().st_mtime)
        copy = self / "earlier" / f"{path.stem}-{day}-{checksum}{path.suffix}"
        with atomically(copy) as draft:
            shutil.copyfile(path, draft)
        note(f"the earlier {path} is kept as {copy}")

    # The model.

    def load_model(self, targets: Targets, recipe: Recipe, device: str) -> Model | None:
        """Return the model, if it was trained on these targets by this recipe."""

        def is_current(old: Header) -> bool:
            with files.open_file(self / MODEL) as file:
                record = read_recipe(file)
            if not record or record.fingerprint != recipe.fingerprint():
                return False
            # This fingerprint also covers the groups.
            return old.parents["features"] == targets.samples.fingerprint(old.parents["extractor"])

        if self.must_write(self / MODEL, _untrained_header(targets, recipe), is_current):
            return None
        return load_model(self / MODEL, device)

    def model_checkpoints(
        self, targets: Targets, recipe: Recipe
    ) -> AbstractContextManager[Checkpoints]:
        """Keep the checkpoints of training until the block has saved the model."""
        header = _untrained_header(targets, recipe)
        parents = {"samples": targets.samples.fingerprint(), "recipe": recipe.fingerprint()}
        return checkpoints_for(self / MODEL, replace(header, parents=parents))

    def save_model(self, model: Model, weighing: Weighing | None) -> None:
        """Save the model, with the weighing that chose its views."""
        save_model(model, self / MODEL, _weighing_content(weighing))

    def load_detector(
        self, annotated: AnnotatedImages, settings: dict[str, Any], device: str
    ) -> Detector | None:
        """Return the model, if it was trained on these boxes with these settings."""
        parents = {"images": annotated.images.ungrouped_fingerprint()}
        header = Header("model", settings, parents)

        def is_current(old: Header) -> bool:
            return old.parents.get("boxes") == annotated.fingerprint()

        if self.must_write(self / MODEL, header, is_current):
            return None
        detector = load_any_model(self / MODEL, device)
        assert isinstance(detector, Detector)
        return detector

    def save_detector(self, detector: Detector) -> None:
        """Save a detector, and remove any files of an earlier run on whole images."""
        save_model(detector, self / MODEL)
        self.remove_tuned(unless=None)
        for name in FILTERS, ENCODER, TRAIN_FEATURES, TEST_FEATURES, PREDICTIONS:
            self.remove(name)

    def save_groups(self, images: Dataset, settings: GroupSettings) -> None:
        """Record the groups of the training images, for `evaluate`."""
        groups = TrainingGroups.of(images, settings, self.folder)
        if self.must_write(self / GROUPS, groups.header):
            groups.save(self / GROUPS)

    # The extractor, and the weighing of its views.

    def load_extractor(self, header: Header, device: str) -> Extractor | None:
        """Return the filters or the encoder, if they were learned as the header says."""
        path = self._extractor_path(header)
        return None if self.must_write(path, header) else load_extractor(path, device)

    def save_extractor(
        self, extractor: Extractor, header: Header, weighing: Weighing | None, inputs: str
    ) -> None:
        """Save the extractor, with any weighing and the fingerprint of that weighing's inputs."""
        extras = _weighing_content(weighing, inputs=inputs)
        save_extractor(extractor, self._extractor_path(header), header, extras)

    def extractor_checkpoints(self, header: Header) -> AbstractContextManager[Checkpoints]:
        """Keep the checkpoints of training an encoder until the block has saved it."""
        return checkpoints_for(self._extractor_path(header), header)

    def _extractor_path(self, header: Header) -> Path:
        return self / (ENCODER if header.kind == "encoder" else FILTERS)

    def load_weighing(self, targets: Targets, recipe: Recipe, has_model: bool) -> Weighing | None:
        """Return the weighing of a model that is up to date, or else that of the filters.

        The filters are saved first, so their weighing survives a stopped run or a change of head.
        """
        if self.force:
            return None
        stored = None
        with (
            suppress(HybridNetError),
            files.open_file(self / (MODEL if has_model else FILTERS)) as file,
        ):
            stored = json.loads(files.read_strings(file, "weighing")[0])
        if stored and (has_model or stored["inputs"] == weighing_inputs(targets, recipe)):
            return Weighing.restore(recipe.plan, stored)
        return None

    def save_tuned(self, tuned: TunedFile) -> None:
        """Save tuned.toml. A file that the user has edited is copied first."""
        path = self / TUNED
        if path.is_file() and not self.force and not TunedFile.read(path):
            self._keep_copy(path)
        self.write_text(path, tuned.text(), is_replaceable=True)

    def remove_tuned(self, unless: Path | None) -> None:
        """Remove an earlier run's tuned.toml, unless it is this config file or has been edited."""
        path = self / TUNED
        if TunedFile.read(path) and not (unless and path.samefile(unless)):
            path.unlink()

    # The embeddings of audit and suggest.

    def load_embeddings(self, name: str, header: Header) -> Array | None:
        """Return the embeddings, if they were computed as the header says."""
        if self.must_write(self / name, header):
            return None
        with files.open_file(self / name, "survey") as file:
            return files.read_parameters(file, "state").arrays["points"]

    def save_embeddings(self, name: str, embeddings: Array, header: Header) -> None:
        """Save the embeddings."""
        state = Parameters({}, {"points": embeddings})
        header = replace(header, fingerprint=fingerprints.of_parameters(state))
        write_file(self / name, header, {"state": state})


def _untrained_header(targets: Targets, recipe: Recipe) -> Header:
    """Return as much of a model's header as is known before it is trained."""
    parents = {"images": targets.samples.ungrouped_fingerprint()}
    return Header("model", training_settings(recipe.head, targets), parents)


def _weighing_content(weighing: Weighing | None, **extras: str) -> dict[str, Content]:
    return {"weighing": [json.dumps(weighing.describe() | extras)]} if weighing else {}


def _is_work_file(path: Path) -> bool:
    with files.open_file(path) as file:
        return files.is_work_file(file)
