"""These functions describe one of our files, and check it for damage."""

from pathlib import Path
from typing import Any, TypedDict

import h5py

from hybridnet_cli.features.vectors import batch_size_for
from hybridnet_cli.runtime.threads import map_batches
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import read_predictions
from hybridnet_cli.store.stores import Store


class FileInfo(TypedDict, total=False):
    """The result of `info`. The keys from `extractor` on are present only where they apply."""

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
    """Describe one of our files, without reading its large arrays."""
    with files.open_file(path) as file, files.reporting_damage(path):
        header = files.read_header(file)
        facts: FileInfo = {
            "kind": header.kind,
            "format_version": files.version_of(file),
            "fingerprint": header.fingerprint,
            "parents": header.parents,
            "settings": header.settings,
        }
        for group in ("extractor", "head"):
            if group in file:
                facts[group] = files.read_settings(file, group)
        if "ids" in file:
            facts["count"] = len(file["ids"])
        if "features" in file:
            facts["features"] = file["features"].shape[1]
            facts["skipped"] = len(file.get("skipped/ids", ()))
        if "classes" in file:
            facts["classes"] = files.read_strings(file, "classes")
        return facts


def verify(path: Path) -> None:
    """Check all of a file against its checksums. An error names the first damaged place."""
    with files.open_file(path) as file:
        kind = files.read_header(file).kind
        names: list[str] = []
        with files.reporting_damage(path):
            file.visit(names.append)
            dtypes = {
                name: file[name].dtype for name in names if isinstance(file[name], h5py.Dataset)
            }

        # Reading a dataset checks its checksum.
        for name, dtype in dtypes.items():
            if h5py.check_string_dtype(dtype):
                files.read_strings(file, name)
            elif name != "features":
                files.read_array(file, name)

        # Reading parameters checks their fingerprint.
        if kind == "model":
            files.read_model_parts(file)
        elif kind in ("checkpoint", "survey"):
            files.read_parameters(file, "state")
        elif kind in ("filters", "encoder") or "extractor" in names:
            files.read_parameters(file, "extractor")

    if kind == "features":
        _verify_features(path)
    elif kind == "predictions":
        read_predictions(path)


def _verify_features(path: Path) -> None:
    with Store([path], complete=False) as store:
        for _ in map_batches(store.read, len(store), batch_size_for(store.layout), "verifying"):
            pass  # Reading a row checks it.
