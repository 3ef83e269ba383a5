"""Folders to label, and ways to read what was saved."""

import csv
from functools import partial
from pathlib import Path

from PIL import Image

from hybridnet_cli.data.request import Request
from hybridnet_cli.labelling import edits
from hybridnet_cli.labelling.project import Project
from hybridnet_cli.settings.sources import SourceSettings
from tests.images import textures


def write_images(names, folder="photos", seed=0):
    """Save a texture under each name. Return their classes, which are a, b and c in turn."""
    truth = {}
    for name, image, label in zip(names, *textures(len(names), seed), strict=True):
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
        truth[name] = "abc"[label]
    return truth


def numbered(count, prefix=""):
    return [f"{prefix}{number}.png" for number in range(count)]


def open_project(folder="photos", **settings):
    table = Path(folder, "labels.csv")
    return Project(Path(folder), table, Request(SourceSettings(**settings)), seed=0)


def give(project, labels, edit=edits.give_labels):
    """Label images by path, after adding any class that is new."""
    for name in dict.fromkeys(labels.values()):
        if name and name not in project.current.labels.classes:
            project.change("", partial(edits.add_class, typed_name=name))
    checksum_of = project.current.listing.checksum
    project.change("", lambda old: edit(old, labels, checksum_of), labels)


def labels_of(project):
    """Return the label of each image that has one."""
    listing, labels = project.current
    by_path = {path: labels.records[path].label for path in listing.paths}
    return {path: label for path, label in by_path.items() if label}


def saved_rows(table="photos/labels.csv"):
    """Return the table's rows by path."""
    with open(table, encoding="utf-8-sig", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}
