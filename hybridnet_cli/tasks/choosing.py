"""The register of tasks, and choosing the one that suits some training images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.naming import GOOD_CLASS
from hybridnet_cli.data.tables.names import label_array, unify_spelling
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.tasks import TaskSettings
from hybridnet_cli.tasks.base import Task
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.tasks.pass_fail import PassFail

# By the name that files give it.
TASKS: dict[str, type[Task]] = {task.name: task for task in (Classes, PassFail)}
# A lone folder with one of these names only wraps the images, so --normal may rename its class.
WRAPPER_FOLDERS = "train", "images"


def choose_task(
    images: Dataset, test: Dataset | None, settings: TaskSettings
) -> tuple[Task, Dataset]:
    """Choose the task, and return it with the images as they are labelled for it.

    Images of one class, or of none, are all taken to be good parts, and get that class's name.
    """
    wants_any_fault = settings.min_recall is not None and not settings.min_recall[0]
    if len(set(images.labels)) == 1:
        normal = _name_of_only_class(images, test, settings.normal)
        images = replace(images, labels=np.full(len(images), normal, object))
    elif settings.normal or settings.max_false_alarms is not None or wants_any_fault:
        normal = _good_class(images, settings.normal)
    else:
        return Classes(images.classes, min_recall=settings.min_recall), images

    if settings.max_false_alarms is not None and settings.min_recall:
        raise SettingsError("there is one threshold, so give --max-false-alarms or --min-recall")
    task = PassFail.for_training(
        images.classes, normal, settings.max_false_alarms, settings.min_recall
    )
    return task, images


def _name_of_only_class(images: Dataset, test: Dataset | None, normal: str | None) -> str:
    """Name the good class of images that all have the same label, or none."""
    classes = images.classes
    if normal:
        if classes and classes[0].casefold() not in (normal.casefold(), *WRAPPER_FOLDERS):
            raise SettingsError(f"--normal: {images.name} has only the class {classes[0]!r}")
        return normal

    table = images.sources[0].unused_table
    if table:
        raise HybridNetError(
            f"{images.name}: its images have no classes; give --labels {table} if that has them, "
            "or --normal good if they all show good parts"
        )
    test_classes = test.classes if test else []
    also_in_test = [name for name in classes if name in test_classes]
    folder = Path(images.name).absolute().name
    named_as_good = [
        name for name in (*classes, *test_classes, folder) if GOOD_CLASS.fullmatch(name)
    ]
    return [*also_in_test, *named_as_good, *classes, "good"][0]


def _good_class(images: Dataset, normal: str | None) -> str:
    """Find the good class among several: the one that --normal names, or else by its name."""
    classes = images.classes
    if normal:
        candidates = unify_spelling(label_array([normal]), classes).tolist()
    else:
        candidates = list(filter(GOOD_CLASS.fullmatch, classes))
    if len(candidates) != 1 or candidates[0] not in classes:
        raise SettingsError(
            f"{images.name}: give its good class as --normal; its classes are "
            + some_of(list(map(repr, classes)))
        )
    return candidates[0]
