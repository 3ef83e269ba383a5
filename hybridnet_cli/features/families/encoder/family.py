"""The family of encoders, of which all four kinds are a dense encoder and a dense decoder."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any, Self, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from hybridnet_cli.features.families.base import Branch, Examples, Family, Tensor
from hybridnet_cli.features.families.layers import Layer, apply_dense, layer_arrays, layers_in
from hybridnet_cli.features.views import View
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import ranks_in_order
from hybridnet_cli.settings.encoder import EncoderSettings

# Each round of self-training takes in a larger fraction of the unlabelled images, and with it less
# confident guesses at their labels.
SELF_TRAINING_FRACTIONS = (0.3, 0.6, 0.85)

Trained: TypeAlias = tuple[list[Layer], list[Layer], list[float]]  # encoder, decoder, losses


class Encoder(Family):
    """The family whose one view is the code of a dense encoder.

    Its metadata is each epoch's loss, and the classes whose labels it learned from.
    """

    settings_class = EncoderSettings
    metadata_names = ("losses", "classes")
    stands_alone = True
    batch_size = MATMUL_ROWS

    @classmethod
    def stored_settings(cls, settings: EncoderSettings) -> dict[str, Any]:
        return {}  # They only say how it was trained.

    @classmethod
    def views_of(cls, branch: Branch) -> list[View]:
        width = prod(branch.shape) if branch.net == "pixels" else min(branch.settings.layers)
        return [View("code", 1, width)]

    @property
    def views(self) -> list[View]:
        """The one view, which is as wide as the last layer that was learned."""
        layers = self._encoder
        width = len(layers[-1].bias) if layers else prod(self.branch.shape)
        return [View("code", 1, width)]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        encoder, decoder, losses = _learn_layers(examples, branch.settings, context)
        arrays = layer_arrays({"encoder": encoder, "decoder": decoder})
        return cls(branch, arrays, {"losses": losses, "classes": list(examples.classes)})

    @cached_property
    def _encoder(self) -> list[Layer]:
        return layers_in(self.arrays, "encoder")

    def pool(self, images: Array, out: Array, spans: Sequence[slice]) -> None:
        out[:, spans[0]] = apply_dense(self._encoder, images.reshape(len(images), -1))

    def torch_views(self, images: Tensor, constants: Mapping[str, Tensor]) -> list[Tensor]:
        from torch.nn.functional import gelu

        values = images.flatten(1)
        for index, layer in enumerate(layers_in(constants, "encoder")):
            if index > 0:
                values = gelu(values, approximate="tanh")
            values = values @ layer.weights + layer.bias
        return [values]

    def filter_banks(self) -> dict[str, list[Array]]:
        if not self._encoder:
            return {}
        return {"code": [self._encoder[0].weights.T.reshape(-1, *self.branch.shape)]}

    def reconstruct(self, features: Array) -> Array:
        decoder = layers_in(self.arrays, "decoder")
        return apply_dense(decoder, features).reshape(-1, *self.branch.shape)


def _learn_layers(examples: Examples, settings: EncoderSettings, context: Context) -> Trained:
    """Learn an encoder of the kind that --net names."""
    images = examples.images.reshape(len(examples.images), -1)
    if settings.net == "pixels":
        return [], [], []
    if settings.net == "pca":
        return _learn_pca(images, min(settings.layers), context.seed)
    if settings.net == "autoencoder":
        return _learn_autoencoder(images, settings, context)
    assert examples.ideals is not None
    return _learn_discriminative(images, examples.labels, examples.ideals, settings, context)


def _learn_pca(images: Array, components: int, seed: int) -> Trained:
    """Return the projection onto the principal axes and its inverse, as one layer each."""
    from sklearn.decomposition import PCA

    with threadpool_limits(1):  # SciPy has a BLAS of its own, which may only now have been loaded.
        pca = PCA(min(components, *images.shape), random_state=seed).fit(images)
    axes = np.ascontiguousarray(pca.components_.T)
    encoder = Layer(axes, -pca.mean_ @ axes)
    decoder = Layer(pca.components_, pca.mean_)
    return [encoder], [decoder], []


def _learn_autoencoder(images: Array, settings: EncoderSettings, context: Context) -> Trained:
    """Train a perceptron to map each image to itself."""
    from hybridnet_cli.features.families.encoder.perceptron import train_perceptron

    indices = np.arange(len(images))
    return train_perceptron("encoder", images, indices, images, indices, settings, context)


def _learn_discriminative(
    images: Array, labels: Array, ideals: Array, settings: EncoderSettings, context: Context
) -> Trained:
    """Train a perceptron to map each image to the ideal input of its class.

    The labelled images come first. Any others are taken in by self-training.
    """
    from hybridnet_cli.features.families.encoder.perceptron import train_perceptron

    def train(task: str, indices: Array, classes: Array) -> Trained:
        return train_perceptron(task, images, indices, ideals, classes, settings, context)

    labelled = np.arange(len(labels))
    encoder, decoder, losses = train("encoder", labelled, labels)
    if len(labels) == len(images):
        return encoder, decoder, losses

    unlabelled_images = images[len(labels) :]
    for number, fraction in enumerate(SELF_TRAINING_FRACTIONS, 1):
        outputs = apply_dense(decoder, apply_dense(encoder, unlabelled_images))
        confident, guesses = _most_confident(outputs, ideals, fraction)
        indices = np.concatenate([labelled, len(labels) + confident])
        classes = np.concatenate([labels, guesses])
        encoder, decoder, losses = train(f"self-training {number}", indices, classes)
    return encoder, decoder, losses


def _most_confident(outputs: Array, ideals: Array, fraction: float) -> tuple[Array, Array]:
    """Return the indices and classes of the outputs that lie most clearly nearest to one ideal.

    It takes this fraction of the outputs of each class.
    """
    # These are squared distances, without the term that all ideals have in common.
    distances = np.square(ideals).sum(axis=1) - 2 * outputs @ ideals.T
    guesses = distances.argmin(axis=1)

    ascending = np.sort(distances, axis=1)
    margins = ascending[:, 1] - ascending[:, 0]
    ranks, class_sizes = ranks_in_order(guesses, np.argsort(-margins))
    confident = np.flatnonzero(ranks < fraction * class_sizes)
    return confident, guesses[confident]
