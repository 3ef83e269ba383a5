"""Fingerprints: hashes of content and settings, never of paths or times."""

import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import numpy as np

from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.arrays import Array, Parameters

# Rises when a release computes anything in another way, such as the pixels of a file. Outputs
# of other algorithms still open, but are not up to date.
ALGORITHMS = 1


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def fingerprint(settings: Any, arrays: dict[str, Array]) -> str:
    names = sorted(arrays)
    described = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    hashed = sha256(canonical([settings, described]).encode())
    for name in names:
        hashed.update(np.ascontiguousarray(arrays[name]).data)
    return hashed.hexdigest()[:32]


def of_parameters(parameters: Parameters) -> str:
    return fingerprint(parameters.settings, parameters.arrays)


def of_images(
    digests: Array, labels: Iterable[str] = (), extractor: str = "", groups: Any = None
) -> str:
    """Of images in order, and any labels and groups. With `extractor`, it is that of a store."""
    codes, classes = encode_labels(labels)
    settings: dict[str, Any] = {"extractor": extractor, "classes": classes}
    if groups is not None:
        settings["groups"] = list(groups)
    return fingerprint(settings, {"digests": digests, "labels": codes})


def of_model(extractor: str, head: str, classes: list[str]) -> str:
    return fingerprint([extractor, head, classes], {})


def keys(digests: Array) -> Array:
    """Digests N×16 as N values that sort and compare."""
    return np.ascontiguousarray(digests).view("V16").ravel()


def among(digests: Array, others: Array) -> Array:
    """For each image's digest, whether it is one of the others."""
    return np.isin(keys(digests), keys(others))
