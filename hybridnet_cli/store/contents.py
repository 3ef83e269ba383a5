"""What one of our files holds, and whether all of it is sound."""

from collections import deque
from pathlib import Path
from typing import Any, TypedDict

import h5py

from hybridnet_cli.features.vectors import batch_size_for
from hybridnet_cli.runtime.threads import map_batches
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import read_predictions
from hybridnet_cli.store.stores import Store


class FileInfo(TypedDict, total=False):
    """What `info` returns. The keys from `extractor` on are there where they apply."""

    kind: str
    format_version: int
    fingerprint: str
    parents: dict[str, str]
    settings: dict[str, Any]
    extractor: dict[str, Any]
    head: dict[str, Any]
    count: int
    features: int
    skipped: int
    classes: list[str]
    verified: bool


def contents_of(path: Path) -> FileInfo:
    with files.open_file(path) as opened, files.reporting_damage(path):
        header = files.read_header(opened)
        facts: FileInfo = {
            "kind": header.kind,
            "format_version": files.version_of(opened),
            "fingerprint": header.fingerprint,
            "parents": header.parents,
            "settings": header.settings,
        }
        for group in ("extractor", "head"):
            if group in opened:
                facts[group] = files.read_settings(opened, group)
        if "ids" in opened:
            facts["count"] = len(opened["ids"])
        if "features" in opened:
            facts["features"] = opened["features"].shape[1]
            facts["skipped"] = len(opened.get("skipped/ids", ()))
        if "classes" in opened:
            facts["classes"] = files.read_strings(opened, "classes")
        return facts


def verify(path: Path) -> None:
    """Read all of a file against its checksums. An error names the first damaged place."""
    with files.open_file(path) as file:
        kind, names = files.read_header(file).kind, list[str]()
        with files.reporting_damage(path):
            file.visit(names.append)
            datasets = {n: file[n].dtype for n in names if isinstance(file[n], h5py.Dataset)}
        for name, dtype in datasets.items():
            if h5py.check_string_dtype(dtype):
                files.read_strings(file, name)
            elif name != "features":
                files.read_array(file, name)
        if kind == "model":
            files.read_model_parts(file)
        elif kind in ("checkpoint", "survey"):
            files.read_parameters(file, "state")
        elif kind in ("filters", "encoder") or "extractor" in names:
            files.read_parameters(file, "extractor")
    if kind == "features":
        with Store([path], whole=False) as store:
            deque(map_batches(store.read, len(store), batch_size_for(store.layout), "verifying"), 0)
    elif kind == "predictions":
        read_predictions(path)
