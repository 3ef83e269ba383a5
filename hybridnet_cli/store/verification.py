"""Reading all of a file, against every checksum and fingerprint that it has."""

from pathlib import Path

import h5py

from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import read_predictions
from hybridnet_cli.store.stores import Store


def verify(path: Path) -> None:
    """Raises an error that names the first damaged place."""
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
            store.check_rows()
    elif kind == "predictions":
        read_predictions(path)
