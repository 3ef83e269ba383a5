"""A pretrained network as a torch module that gives the maps of one layer after another."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hybridnet_cli.errors import HybridNetError, require_extra
from hybridnet_cli.features.families.backbone.hub import CLASSES, architecture_of
from hybridnet_cli.runtime.arrays import Array


class Network(nn.Module):
    """Made from the arrays of a `Checkpoint`, with no network and no other file."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, arrays: Mapping[str, Array]) -> None:
        super().__init__()
        self.model = _built(name, arrays).eval().requires_grad_(False)
        self.convolutional = self.model.config.model_type == "resnet"
        config = self.model.config
        depth = len(config.depths) if self.convolutional else config.num_hidden_layers
        self.middle_layers = sorted({max(1, depth // 2), max(1, 3 * depth // 4)})  # from 1
        if self.convolutional:
            self.model.to(memory_format=torch.channels_last)
        for key in "mean", "deviation":
            self.register_buffer(key, torch.tensor(arrays[key]).reshape(-1, 1, 1))

    def layers(self, images: Tensor) -> Iterator[tuple[Tensor, Tensor | None]]:
        """For images N×3×H×W from 0 to 1: each layer's maps N×h×w×C, and any class token N×C.

        A ResNet's later stages are computed only when they are asked for.
        """
        pixels, model = (images - self.mean) / self.deviation, self.model
        pixels = pixels[:, : model.config.num_channels]
        if self.convolutional:
            maps = model.embedder(pixels.contiguous(memory_format=torch.channels_last))
            for stage in model.encoder.stages:
                yield (maps := stage(maps)).permute(0, 2, 3, 1), None
            return
        vit = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
        found = model(pixels, output_hidden_states=True, **vit)
        height, width = (side // model.config.patch_size for side in images.shape[2:])
        registers = model.config.model_type == "dinov2_with_registers"
        first = 1 + (model.config.num_register_tokens if registers else 0)  # The first patch.
        for tokens in *map(model.layernorm, found.hidden_states[1:-1]), found.last_hidden_state:
            yield tokens[:, first:].reshape(tokens.shape[0], height, width, -1), tokens[:, 0]


def _built(name: str, arrays: Mapping[str, Array]) -> Any:
    require_extra("pretrained", "a pretrained network")
    import transformers

    config = architecture_of(json.loads(arrays["config"].tobytes()))
    model_class = getattr(transformers, CLASSES[config["model_type"]])
    weights = {
        key.removeprefix("weights/"): torch.from_numpy(np.require(array, requirements="W"))
        for key, array in arrays.items()
        if key.startswith("weights/")
    }
    options = {"add_pooling_layer": False} if config["model_type"] == "vit" else {}
    with _quietly():
        try:
            model, report = model_class.from_pretrained(
                None,
                config=model_class.config_class.from_dict(config),
                state_dict=weights,
                dtype=torch.float32,
                output_loading_info=True,
                **options,
            )
        except Exception as error:  # transformers raises many kinds for a wrong config.
            raise HybridNetError(f"{name}: its weights do not fit its config ({error})") from None
    missing = [
        key for key in report["missing_keys"] if not key.endswith(("_tracked", "mask_token"))
    ]
    if missing:  # transformers has filled them with random numbers.
        raise HybridNetError(f"{name}: its weights lack {min(missing)}")
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the progress bar and the report of loading, and without using random numbers."""
    from transformers.utils import logging as messages

    level, bars = messages.get_verbosity(), messages.is_progress_bar_enabled()
    messages.set_verbosity(logging.CRITICAL)
    messages.disable_progress_bar()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        messages.set_verbosity(level)
        if bars:
            messages.enable_progress_bar()
