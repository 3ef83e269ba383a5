"""The ideal input of each class, to which the Discriminative Encoder maps that class's images."""

import numpy as np

from hybridnet_cli.runtime.arrays import Array

RULES = ("mean", "medoid")


def ideal_inputs(images: Array, labels: Array, rule: str, named: dict[int, Array]) -> Array:
    """Return the ideal inputs, classes × pixels, for images that are flattened to rows.

    A class for which the user has `named` no image takes its mean or its medoid, by the `rule`. The
    medoid is the image with the least squared distance to the others: the one nearest the mean.
    """
    ideals = np.empty((labels.max() + 1, images.shape[1]), np.float32)
    for label in range(len(ideals)):
        members = images[labels == label]
        ideal = members.mean(axis=0)
        if rule == "medoid":
            distances = np.square(members - ideal).sum(axis=1)
            ideal = members[distances.argmin()]
        ideals[label] = named.get(label, ideal)
    return ideals
