"""Learning an encoder of any of the four kinds."""

from typing import TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from hybridnet_cli.features.families.base import Examples
from hybridnet_cli.features.families.layers import Layer, apply_dense
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import ranks_in_order
from hybridnet_cli.settings.encoder import EncoderSettings

SURE_SHARES = (0.3, 0.6, 0.85)  # Self-training takes in these shares of the unlabelled, in turn.

Trained: TypeAlias = tuple[list[Layer], list[Layer], list[float]]  # encoder, decoder, losses


def learn_layers(examples: Examples, settings: EncoderSettings, context: Context) -> Trained:
    rows = examples.images.reshape(len(examples.images), -1)
    if settings.net == "pixels":
        return [], [], []
    if settings.net == "pca":
        return *_principal(rows, min(settings.layers), context), []

    from hybridnet_cli.features.families.encoder.perceptron import train_perceptron

    def train(chosen: Array, targets: Array, wanted: Array, task: str) -> Trained:
        return train_perceptron(task, rows, chosen, targets, wanted, settings, context)

    if settings.net == "autoencoder":
        return train(np.arange(len(rows)), rows, np.arange(len(rows)), "encoder")

    known, ideals = len(examples.labels), examples.ideals
    assert ideals is not None
    trained = train(np.arange(known), ideals, examples.labels, "encoder")
    for number, share in enumerate(SURE_SHARES if known < len(rows) else (), 1):
        outputs = apply_dense(trained[1], apply_dense(trained[0], rows[known:]))
        sure, guesses = _surest(outputs, ideals, share)
        chosen, labels = np.r_[:known, known + sure], np.r_[examples.labels, guesses]
        trained = train(chosen, ideals, labels, f"self-training {number}")
    return trained


def _principal(rows: Array, count: int, context: Context) -> tuple[list[Layer], list[Layer]]:
    from sklearn.decomposition import PCA

    with threadpool_limits(1):  # SciPy has a BLAS of its own, which may only now have been loaded.
        pca = PCA(min(count, *rows.shape), random_state=context.seed).fit(rows)
    axes = np.ascontiguousarray(pca.components_.T)
    return [Layer(axes, -pca.mean_ @ axes)], [Layer(pca.components_, pca.mean_)]


def _surest(outputs: Array, ideals: Array, share: float) -> tuple[Array, Array]:
    """The rows and classes of the outputs that are most clearly an ideal: a share of each class."""
    distances = np.square(ideals).sum(axis=1) - 2 * outputs @ ideals.T
    nearest = np.sort(distances, axis=1)
    guesses, by_margin = distances.argmin(axis=1), np.argsort(nearest[:, 0] - nearest[:, 1])
    ranks, sizes = ranks_in_order(guesses, by_margin)
    sure = np.flatnonzero(ranks < share * sizes)
    return sure, guesses[sure]
