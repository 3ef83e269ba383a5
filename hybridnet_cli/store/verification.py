"""Reading all of a file, against every checksum and fingerprint that it has."""

from collections import deque
from pathlib import Path

import h5py

from hybridnet_cli.features import batch_rows, map_rows
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.predictions import fingerprint_of, read_predictions
from hybridnet_cli.store.stores import Store


def verify(path: Path) -> None:
    """Raises an error that names the first damaged place."""

    def require(sound: bool, key: str) -> None:
        with files.blaming(path, key):
            if not sound:
                raise ValueError("it does not match its fingerprint")

    with files.open_file(path) as file:
        header, names = files.read_header(file), list[str]()
        with files.blaming(path):
            file.visit(names.append)
            datasets = {n: file[n] for n in names if isinstance(file[n], h5py.Dataset)}
        for name, dataset in datasets.items():
            if h5py.check_string_dtype(dataset.dtype):
                files.read_strings(file, name)
            elif name != "features":
                files.read_array(file, name)
        marks = {
            group: fingerprints.of_parameters(files.read_parameters(file, group))
            for group in ("extractor", "head")
            if group in file
        }
        for group, mark in marks.items():
            require(mark == file[group].attrs.get("fingerprint"), group)
        found = marks.get("extractor", header.fingerprint)
        if header.kind == "model":
            classes = files.read_strings(file, "classes")
            found = fingerprints.of_model(
                marks.get("extractor", ""), marks.get("head", ""), classes
            )
    if header.kind == "features":
        with Store([path], whole=False) as store:
            deque(map_rows(store.read, len(store), batch_rows(store.layout), "verifying"), 0)
            found = store.fingerprint()
    elif header.kind == "predictions":
        found = fingerprint_of(header, read_predictions(path))
    require(found == header.fingerprint, "its header")
