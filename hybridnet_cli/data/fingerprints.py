"""Fingerprints: hashes of content and settings, never of paths or times."""

import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import numpy as np

from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.arrays import Array, Parameters

# Raise this when a release computes anything differently, such as the pixels of a file. Outputs
# with another number still open, but they are no longer up to date.
ALGORITHMS = 1


def canonical(value: Any) -> str:
    """Return the JSON text of a value, written the same way for all equal values."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def fingerprint(settings: Any, arrays: dict[str, Array]) -> str:
    """Hash plain data and named arrays to 32 hexadecimal digits."""
    names = sorted(arrays)
    array_types = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    hashed = sha256(canonical([settings, array_types]).encode())
    for name in names:
        hashed.update(np.ascontiguousarray(arrays[name]).data)
    return hashed.hexdigest()[:32]


def of_parameters(parameters: Parameters) -> str:
    """Return the fingerprint of something learned, such as an extractor or a head."""
    return fingerprint(parameters.settings, parameters.arrays)


def of_images(
    digests: Array, labels: Iterable[str] = (), extractor: str = "", groups: Any = None
) -> str:
    """Return the fingerprint of images in order, with any labels and groups.

    With the fingerprint of an `extractor`, the result is that of the images' feature store.
    """
    class_indices, classes = encode_labels(labels)
    settings: dict[str, Any] = {"extractor": extractor, "classes": classes}
    if groups is not None:
        settings["groups"] = list(groups)
    return fingerprint(settings, {"digests": digests, "labels": class_indices})


def of_model(extractor: str, head: str, classes: list[str]) -> str:
    """Return a model's fingerprint, from those of its extractor and its head."""
    return fingerprint([extractor, head, classes], {})


def keys(digests: Array) -> Array:
    """Turn digests N×16 into N values that can be sorted and compared."""
    return np.ascontiguousarray(digests).view("V16").ravel()


def among(digests: Array, others: Array) -> Array:
    """Tell, for each digest, whether it is one of the others."""
    return np.isin(keys(digests), keys(others))
