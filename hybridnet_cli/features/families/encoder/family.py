"""The family of encoders. All four kinds are a dense encoder and a dense decoder."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any, Self

from hybridnet_cli.features.families.base import Branch, Examples, Family, Tensor
from hybridnet_cli.features.families.encoder.learning import learn_layers
from hybridnet_cli.features.families.layers import Layer, apply_dense, layer_arrays, layers_in
from hybridnet_cli.features.views import View
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.encoder import EncoderSettings


class Encoder(Family):
    """Its notes are each epoch's loss, and the classes whose labels it learned from."""

    settings_class = EncoderSettings
    note_names = "losses", "classes"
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
        layers = self._encoder
        return [View("code", 1, len(layers[-1].bias) if layers else prod(self.branch.shape))]

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        encoder, decoder, losses = learn_layers(examples, branch.settings, context)
        arrays = layer_arrays({"encoder": encoder, "decoder": decoder})
        return cls(branch, arrays, {"losses": losses, "classes": list(examples.classes)})

    @cached_property
    def _encoder(self) -> list[Layer]:
        return layers_in(self.arrays, "encoder")

    def pool(self, images: Array, out: Array, spans: Sequence[slice]) -> None:
        out[:, spans[0]] = apply_dense(self._encoder, images.reshape(len(images), -1))

    def torch_views(self, images: Tensor, constants: Mapping[str, Tensor]) -> list[Tensor]:
        from torch.nn.functional import gelu

        rows = images.flatten(1)
        for number, (weights, bias) in enumerate(layers_in(constants, "encoder")):
            rows = (gelu(rows, approximate="tanh") if number else rows) @ weights + bias
        return [rows]

    def filter_banks(self) -> dict[str, list[Array]]:
        first = [layer.weights.T.reshape(-1, *self.branch.shape) for layer in self._encoder[:1]]
        return {"code": first} if first else {}

    def reconstruct(self, rows: Array) -> Array:
        return apply_dense(layers_in(self.arrays, "decoder"), rows).reshape(-1, *self.branch.shape)
