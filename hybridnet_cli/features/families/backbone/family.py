"""The backbone view, which pools one layer of a pretrained ResNet, ViT or DINOv2."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from hybridnet_cli.data.resampling import resampling_matrix
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.augmentation import IDENTITY, Augmentation
from hybridnet_cli.features.families.backbone.architectures import layer_widths, with_defaults
from hybridnet_cli.features.families.backbone.hub import open_checkpoint
from hybridnet_cli.features.families.backbone.weights import (
    PretrainedFamily,
    as_rgb,
    checkpoint_for,
    quote_model_name,
)
from hybridnet_cli.features.families.base import Branch, Examples
from hybridnet_cli.features.families.maps import MapFamily, MapSettings
from hybridnet_cli.runtime.arrays import Array, constant_like, namespace
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.fields import SIZE, TEXT, Size, choice, integer, setting

# By default, a network sees the area of a square of this side. Less is quicker, and errs more.
RESNET_SIDE = 128
TRANSFORMER_SIDE = 224
RESNET_STRIDE = 16  # The maps of a ResNet's third stage have a position every so many pixels.

# A backbone can also keep these summaries of the whole image. Each has so many values per channel.
SUMMARIES = {"token": 2, "extremes": 2, "spread": 1}


@dataclass(frozen=True)
class BackboneSettings(MapSettings):
    """The settings of the backbone view."""

    pool: str = setting(choice("covariance", "mean", *SUMMARIES), "What is kept of a cell.", "mean")
    model: str = setting(TEXT, "As --pretrained takes it, with %3A for a colon.")
    layer: int = setting(
        integer(1), "A ResNet's stage or a transformer's layer. [default: the last]"
    )
    input: Size = setting(SIZE, "The size that the network sees.")
    # These are read from the model.
    architecture: str = setting(TEXT, "The model_type of its config.")
    width: int = setting(integer(1), "The layer's channels.")
    checksum: str = setting(TEXT, "A hash of the weights.")


class _LazyLayers:
    """A network's layers for one batch, each computed when it is first asked for."""

    def __init__(self, layers: Iterator[Any]) -> None:
        self._remaining = layers
        self._computed: list[Any] = []

    def output_of(self, layer: int) -> Any:
        """Return the maps and any class token of a layer, which is counted from 1."""
        missing = max(0, layer - len(self._computed))
        self._computed.extend(islice(self._remaining, missing))
        return self._computed[layer - 1]


class Backbone(PretrainedFamily, MapFamily):
    """The family whose maps are the output of one layer of a frozen, pretrained network."""

    settings_class = BackboneSettings
    view_name = "backbone"
    batch_size = 1  # More are no quicker, and this way features cannot depend on their batch.

    @classmethod
    def configure(cls, branch: Branch, options: Mapping[str, Any]) -> list[Branch]:
        options = dict(options)
        model = checkpoint_for(branch.net, options)
        config = with_defaults(model.config)
        is_resnet = config["model_type"] == "resnet"

        widths = layer_widths(config)
        layer = options.setdefault("layer", len(widths))
        if layer > len(widths):
            raise SettingsError(
                f"{model.name} has no layer {layer}; give a layer from 1 to {len(widths)}"
            )
        if is_resnet and options.get("pool") == "token":
            raise SettingsError(f"{model.name} has no class token; give pool=mean")

        default_input = _resnet_size(branch.size) if is_resnet else (TRANSFORMER_SIDE,) * 2
        input_size = options.setdefault("input", default_input)
        min_side = RESNET_STRIDE if is_resnet else config["patch_size"]
        if min(input_size) < min_side:
            raise SettingsError(
                f"{model.name} needs an input of at least {min_side}x{min_side}; give the branch "
                "a larger input"
            )

        options["architecture"] = config["model_type"]
        options["width"] = widths[layer - 1]
        options["checksum"] = model.checksum
        return super().configure(branch, options)

    @classmethod
    def map_count(cls, settings: BackboneSettings) -> int:
        return settings.width * SUMMARIES.get(settings.pool, 1)

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        """Leave out the layer too, since one pass through the network serves all its layers."""
        shared = super().before_pooling(branch)
        return replace(shared, settings=replace(shared.settings, layer=1, width=1))

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        """Read the network's weights, and learn only the range of the pixels."""
        return cls(branch, cls.pretrained_arrays(branch.settings, examples.images))

    def input_for(self, copy: Augmentation) -> Augmentation:
        # A backbone has learned what copies would teach, and each would cost another pass.
        return IDENTITY

    def respond(self, images: Array) -> Any:
        return self.torch_respond(images, self.constants)

    def maps_of(self, images: Any, constants: Mapping[str, Any]) -> _LazyLayers:
        height, width = images.shape[2:]
        input_size = self.branch.settings.input
        was_turned = (height, width) != self.branch.size
        input_height, input_width = input_size[::-1] if was_turned else input_size

        down = constant_like(images, resampling_matrix(height, input_height, cubic=True))
        across = constant_like(images, resampling_matrix(width, input_width, cubic=True))
        pixels = as_rgb(down @ images @ across.T, constants["backbone/range"])
        return _LazyLayers(constants["network"].layers(pixels))

    def select_maps(self, shared: _LazyLayers) -> Any:
        """Return the maps of this branch's layer, or their summary as maps of one position."""
        pool = self.branch.settings.pool
        maps, token = shared.output_of(self.branch.settings.layer)
        if pool not in SUMMARIES:
            return maps

        xp = namespace(maps)
        mean = maps.mean(axis=(1, 2))
        if pool == "token":
            parts = [token, mean]
        elif pool == "extremes":
            parts = [xp.amax(maps, axis=(1, 2)), xp.amin(maps, axis=(1, 2))]
        else:
            variance = xp.square(maps - mean[:, None, None]).mean(axis=(1, 2))
            parts = [xp.sqrt(variance)]
        return xp.concatenate(parts, axis=1)[:, None, None]


def backbone_views(name: str) -> list[dict[str, Any]]:
    """Return the settings of a model's most useful views, the best first."""
    config = open_checkpoint(name).config
    depth = len(layer_widths(config))
    views = _resnet_views(depth) if config["model_type"] == "resnet" else _transformer_views(depth)
    return [{"net": "backbone", "model": quote_model_name(name)} | view for view in views]


def _resnet_views(depth: int) -> list[dict[str, Any]]:
    second_last = max(1, depth - 1)
    third_last = max(1, depth - 2)
    return [
        {"layer": second_last, "pool": "covariance"},
        {"layer": third_last, "pool": "covariance"},
        {"layer": second_last, "pool": "covariance", "turns": 2},
        {"layer": third_last, "pool": "covariance", "turns": 2},
        {"layer": second_last, "cells": "grid"},
        {"layer": depth},
    ]


def _transformer_views(depth: int) -> list[dict[str, Any]]:
    """Return four poolings of the layer at each quarter of the depth, the deepest first."""
    layers = {max(1, quarters * depth // 4) for quarters in (1, 2, 3, 4)}
    views: list[dict[str, Any]] = []
    for layer in sorted(layers, reverse=True):
        views += [
            {"layer": layer, "pool": "token"},
            {"layer": layer, "cells": "grid"},
            {"layer": layer, "pool": "extremes"},
            {"layer": layer, "pool": "spread"},
        ]
    return views


def choose_window_model(names: Sequence[str]) -> str:
    """Choose the model that reads windows: a ResNet if there is one, as others are far slower."""
    resnets = [name for name in names if open_checkpoint(name).config["model_type"] == "resnet"]
    return quote_model_name(resnets[0] if resnets else names[0])


def _resnet_size(size: Size) -> Size:
    """Scale a size to the area that suits a ResNet, in whole strides of its third stage."""
    height, width = size
    factor = RESNET_SIDE / (height * width) ** 0.5
    rows = max(2, round(height * factor / RESNET_STRIDE))
    columns = max(2, round(width * factor / RESNET_STRIDE))
    return RESNET_STRIDE * rows, RESNET_STRIDE * columns
