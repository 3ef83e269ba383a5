"""Saving and loading models and extractors."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import h5py
import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.sources.base import DIGEST_BYTES
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.encoders import EncoderInputs, is_supervised
from hybridnet_cli.learn.model import Model, RecipeRecord, TrainingRecord
from hybridnet_cli.learn.objects.detector import Detector
from hybridnet_cli.runtime.progress import report_step, some_of
from hybridnet_cli.settings.tasks import OBJECTS
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import read_task_class
from hybridnet_cli.store.writing import Content, write_file


def model_header(training: TrainingRecord) -> files.Header:
    """Return the header, without its fingerprint, of a model that is trained in this way."""
    return files.Header("model", training.settings, training.parents)


def save_model(model: Model, path: Path, extras: Mapping[str, Content] | None = None) -> None:
    """Write a model to a file, with any extra contents. It replaces whatever is there."""
    contents: dict[str, Content] = {
        "task": [model.task.name],
        "classes": model.task.classes,
        "extractor": model.extractor.parameters,
        "head": model.head_parameters,
        "digests": model.training.digests,
        **(extras or {}),
    }
    if model.training.signatures is not None:
        contents["signatures"] = model.training.signatures
    if model.training.recipe:
        contents["recipe"] = [json.dumps(asdict(model.training.recipe))]
    write_file(path, replace(model_header(model.training), fingerprint=model.fingerprint), contents)
    report_step(f"wrote {path}: {_summary(model)}")


def _summary(model: Model) -> str:
    classes = model.task.classes
    settings = model.head_parameters.settings
    outputs = f"{len(classes)} classes" if model.task.is_categorical else model.task.name
    summary = f"{model.head.name} head, {outputs} ({some_of(classes)})"
    if "c" in settings:
        summary += f", C = {settings['c']:g}"
    if model.validation_accuracy is not None:
        summary += f", validation accuracy {model.validation_accuracy:.2%}"
        if "threshold" in settings:
            summary += " before the threshold"
    return summary


def load_model(path: Path, device: str = "cpu") -> Model:
    """Read a model of whole images, and refuse a detector."""
    model = load_any_model(path, device)
    if isinstance(model, Detector):
        raise HybridNetError(
            f"{path}: this model finds objects, so it works only with classify, evaluate, serve "
            "and `plot boxes`"
        )
    return model


def load_any_model(path: Path, device: str = "cpu") -> Model:
    """Read a model of any release into memory, and check it against its fingerprints."""
    with files.open_file(path, "model") as file:
        header = files.read_header(file)
        stored_extractor, stored_head, classes = files.read_model_parts(file)
        task_class = read_task_class(file, has_good_class="pass_fail" in stored_head.settings)
        digests = np.empty((0, DIGEST_BYTES), np.uint8)  # Version 1 does not keep them.
        if "digests" in file:
            digests = files.read_array(file, "digests")
        recipe = read_recipe(file)
        signatures = files.read_array(file, "signatures") if "signatures" in file else None

    extractor = Extractor.restore(stored_extractor, device)
    training = TrainingRecord(header.settings, header.parents, digests, recipe, signatures)
    with files.reporting_damage(path, "its header"):
        task, decision = task_class.restore(classes, stored_head.settings)
        model = Model.restore(extractor, stored_head, task, decision, training, str(path))
        return Detector.of_restored(model) if task.name == OBJECTS else model


def read_recipe(file: h5py.File) -> RecipeRecord | None:
    """Read the record of a model's recipe, if it has one."""
    texts = files.read_optional_strings(file, "recipe")
    return RecipeRecord(**json.loads(texts[0])) if texts else None


def extractor_header(
    images: Dataset, plan: Plan, seed: int, encoder: EncoderInputs | None = None
) -> files.Header:
    """Return the header, without its fingerprint, of the extractor that a plan will learn."""
    labels = images.labels if is_supervised(plan) else ()
    parents = {"images": fingerprints.of_images(images.digests(), labels)}
    if not encoder:
        return files.Header("filters", plan.settings() | {"seed": seed}, parents)
    settings = asdict(plan.preprocessing) | asdict(plan.branches[0].settings)
    settings |= {"ideal": encoder.ideal_rule, "seed": seed}
    return files.Header("encoder", settings, parents | encoder.fingerprints())


def save_extractor(
    extractor: Extractor,
    path: Path,
    header: files.Header,
    extras: Mapping[str, Content] | None = None,
) -> None:
    """Write filters or an encoder to a file. It replaces whatever is there."""
    contents = {"extractor": extractor.parameters, **(extras or {})}
    write_file(path, replace(header, fingerprint=extractor.fingerprint), contents)
    kind = f"{header.settings['net']} {header.kind}"
    report_step(f"wrote {path}: {kind}, {extractor.layout.size:,} features an image")


def load_extractor(path: Path, device: str = "cpu") -> Extractor:
    """Read the extractor of a filters file, an encoder, a store or a model."""
    with files.open_with_extractor(path) as file:
        return Extractor.restore(files.read_parameters(file, "extractor"), device)
