"""The backbone view: one layer of a pretrained ResNet, ViT or DINOv2, pooled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self
from urllib.parse import unquote

from hybridnet_cli.data.resampling import resampling_matrix
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.augmentation import IDENTITY, Augmentation
from hybridnet_cli.features.families.backbone.architectures import layer_widths
from hybridnet_cli.features.families.backbone.hub import checkpoint
from hybridnet_cli.features.families.backbone.weights import (
    PretrainedFamily,
    as_rgb,
    named_checkpoint,
    quoted,
    stored_arrays,
)
from hybridnet_cli.features.families.base import Branch, Examples
from hybridnet_cli.features.families.maps import MapFamily, MapSettings
from hybridnet_cli.runtime.arrays import Array, like, namespace
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.fields import SIZE, TEXT, Size, choice, setting, whole

RESNET_SIDE, TRANSFORMER_SIDE = 128, 224
# What a backbone can also keep, of the whole image: how many values each has for a channel.
SUMMARIES = {"token": 2, "extremes": 2, "spread": 1}


@dataclass(frozen=True)
class BackboneSettings(MapSettings):
    pool: str = setting(choice("covariance", "mean", *SUMMARIES), "What is kept of a cell.", "mean")
    model: str = setting(TEXT, "As --pretrained takes it, with %3A for a colon.")
    layer: int = setting(whole(1), "A ResNet's stage or a transformer's layer. [default: the last]")
    input: Size = setting(SIZE, "The size that the network sees.")
    # These are read from the model.
    architecture: str = setting(TEXT, "The model_type of its config.")
    width: int = setting(whole(1), "The layer's channels.")
    checksum: str = setting(TEXT, "Of the weights.")


class _Layers:
    """A network's layers for one batch, each computed when it is first asked for."""

    def __init__(self, remaining: Iterator[Any]) -> None:
        self._remaining, self._known = remaining, list[Any]()

    def __getitem__(self, layer: int) -> Any:
        self._known += islice(self._remaining, max(0, layer - len(self._known)))
        return self._known[layer - 1]


class Backbone(PretrainedFamily, MapFamily):
    settings_class = BackboneSettings
    view_name = "backbone"

    batch_size = 1  # It is as quick, and an image's features cannot depend on any other.

    @classmethod
    def configure(cls, branch: Branch, given: Mapping[str, Any]) -> list[Branch]:
        model = named_checkpoint(branch.net, given)
        config, widths = model.config, layer_widths(model.config)
        layer, kind = given.get("layer", len(widths)), config["model_type"]
        if layer > len(widths):
            raise SettingsError(f"{model.name} has {len(widths)} layers, so no layer {layer}")
        if kind == "resnet" and given.get("pool") == "token":
            raise SettingsError(f"{model.name} has no class token; give pool=mean")
        patch = config.get("patch_size", 16)
        size = _resnet_size(branch.size) if kind == "resnet" else (TRANSFORMER_SIDE,) * 2
        if min(size := given.get("input", size)) < patch:
            raise SettingsError(f"{model.name} needs an input of at least {patch}x{patch}")
        facts = {"architecture": kind, "width": widths[layer - 1], "checksum": model.checksum}
        return super().configure(branch, {**given, **facts, "layer": layer, "input": size})

    @classmethod
    def channels(cls, settings: BackboneSettings) -> int:
        return settings.width * SUMMARIES.get(settings.pool, 1)

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        shared = super().before_pooling(branch)
        return replace(shared, settings=replace(shared.settings, layer=1, width=1))

    @classmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        """Only the range of the pixels is learned."""
        return cls(
            branch, stored_arrays("backbone", unquote(branch.settings.model), examples.images)
        )

    def input_for(self, copy: Augmentation) -> Augmentation:
        """A backbone has learned what copies would teach, and each would cost another pass."""
        return IDENTITY

    def respond(self, images: Array) -> Any:
        return self.torch_respond(images, self.constants)

    def maps_of(self, images: Any, constants: Mapping[str, Any]) -> _Layers:
        size = self.branch.settings.input
        size = size if tuple(images.shape[2:]) == self.branch.size else size[::-1]  # It was turned.
        down, across = (
            like(images, resampling_matrix(old, new, cubic=True))
            for old, new in zip(images.shape[2:], size, strict=True)
        )
        pixels = as_rgb(down @ images @ across.T, constants["backbone/range"])
        return _Layers(constants["network"].layers(pixels))

    def own_maps(self, shared: _Layers) -> Any:
        (maps, token), pool = shared[self.branch.settings.layer], self.branch.settings.pool
        if pool not in SUMMARIES:
            return maps
        xp, mean = namespace(maps), maps.mean(axis=(1, 2))
        if pool == "token":
            parts = [token, mean]
        elif pool == "extremes":
            parts = [xp.amax(maps, axis=(1, 2)), xp.amin(maps, axis=(1, 2))]
        else:
            parts = [xp.sqrt(xp.square(maps - mean[:, None, None]).mean(axis=(1, 2)))]
        return xp.concatenate(parts, axis=1)[:, None, None]


def backbone_views(name: str) -> list[dict[str, Any]]:
    """The settings of a model's most useful views. Beside a preset, the first two are taken."""
    config = checkpoint(name).config
    last = len(layer_widths(config))
    views: list[dict[str, Any]]
    if config["model_type"] == "resnet":
        middle = [{"layer": max(1, last - back), "pool": "covariance"} for back in (1, 2)]
        views = [*middle, *(view | {"turns": 2} for view in middle)]
        views += [{"layer": max(1, last - 1), "cells": "grid"}, {"layer": last}]
    else:
        layers = dict.fromkeys(max(1, quarters * last // 4) for quarters in (4, 3, 2, 1))
        poolings = {"pool": "token"}, {"cells": "grid"}, {"pool": "extremes"}, {"pool": "spread"}
        views = [{"layer": layer} | pooling for layer in layers for pooling in poolings]
    return [{"net": "backbone", "model": quoted(name)} | view for view in views]


def window_network(names: Sequence[str]) -> str:
    """Which model reads windows: a ResNet if there is one, as the others are far slower."""
    return quoted(min(names, key=lambda name: checkpoint(name).config["model_type"] != "resnet"))


def _resnet_size(size: Size) -> Size:
    """The same shape at the area that suits a ResNet, in whole cells of its third stage."""
    factor = RESNET_SIDE / (size[0] * size[1]) ** 0.5
    height, width = (16 * max(2, round(side * factor / 16)) for side in size)
    return height, width
