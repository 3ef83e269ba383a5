"""Learning an encoder of any of the four kinds."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from hybridnet_cli.arrays import Array
from hybridnet_cli.context import Context
from hybridnet_cli.encoder.encoder import Dense, Encoder, through
from hybridnet_cli.sampling import ranks_in_order
from hybridnet_cli.settings.encoder import EncoderSettings

SURE_SHARES = (0.3, 0.6, 0.85)  # Self-training takes in these shares of the unlabelled, in turn.


@dataclass(frozen=True)
class Examples:
    """Flat float32 images. The first len(labels) rows have labels, and the rest have none."""

    rows: Array
    shape: tuple[int, int, int]
    labels: Array
    ideals: Array  # classes × pixels


def learn_encoder(examples: Examples, settings: EncoderSettings, context: Context) -> Encoder:
    rows = examples.rows
    if settings.net == "pixels":
        return Encoder("pixels", examples.shape, [], [], [])
    if settings.net == "pca":
        return Encoder("pca", examples.shape, *_principal(rows, min(settings.layers), context), [])

    from hybridnet_cli.encoder.perceptron import train_perceptron

    def train(chosen: Array, targets: Array, wanted: Array, task: str) -> Encoder:
        halves = train_perceptron(task, rows, chosen, targets, wanted, settings, context)
        return Encoder(settings.net, examples.shape, *halves)

    if settings.net == "autoencoder":
        return train(np.arange(len(rows)), rows, np.arange(len(rows)), "encoder")

    known = len(examples.labels)
    encoder = train(np.arange(known), examples.ideals, examples.labels, "encoder")
    for number, share in enumerate(SURE_SHARES if known < len(rows) else (), 1):
        sure, guesses = _surest(encoder, examples, share)
        chosen, labels = np.r_[:known, known + sure], np.r_[examples.labels, guesses]
        encoder = train(chosen, examples.ideals, labels, f"self-training {number}")
    return encoder


def _principal(rows: Array, count: int, context: Context) -> tuple[list[Dense], list[Dense]]:
    from sklearn.decomposition import PCA

    with threadpool_limits(1):  # SciPy has a BLAS of its own, which may only now have been loaded.
        pca = PCA(min(count, *rows.shape), random_state=context.seed).fit(rows)
    axes = np.ascontiguousarray(pca.components_.T)
    return [Dense(axes, -pca.mean_ @ axes)], [Dense(pca.components_, pca.mean_)]


def _surest(encoder: Encoder, examples: Examples, share: float) -> tuple[Array, Array]:
    """The unlabelled rows that map most clearly to one ideal, class by class, and those classes."""
    unlabelled = examples.rows[len(examples.labels) :]
    outputs = through(encoder.decoder, through(encoder.encoder, unlabelled))
    distances = np.square(examples.ideals).sum(axis=1) - 2 * outputs @ examples.ideals.T
    nearest = np.sort(distances, axis=1)
    guesses, by_margin = distances.argmin(axis=1), np.argsort(nearest[:, 0] - nearest[:, 1])
    ranks, sizes = ranks_in_order(guesses, by_margin)
    sure = np.flatnonzero(ranks < share * sizes)
    return sure, guesses[sure]
