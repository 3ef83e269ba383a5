"""Each class's ideal input."""

import numpy as np

from hybridnet_cli.runtime.arrays import Array

RULES = ("mean", "medoid")


def ideal_inputs(rows: Array, labels: Array, rule: str, named: dict[int, Array]) -> Array:
    """The ideals, classes × pixels. A class that is not `named` takes its mean or its medoid.

    The medoid is the image with the least squared distance to the others: the one nearest the mean.
    """
    ideals = np.empty((labels.max() + 1, rows.shape[1]), np.float32)
    for label in range(len(ideals)):
        members = rows[labels == label]
        ideal = members.mean(axis=0)
        if rule == "medoid":
            ideal = members[np.square(members - ideal).sum(axis=1).argmin()]
        ideals[label] = named.get(label, ideal)
    return ideals
