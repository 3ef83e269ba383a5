"""Training a multilayer perceptron, in torch, to map images to target images."""

from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from hybridnet_cli.features.families.layers import Layer
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.devices import open_device, seeded, using_torch
from hybridnet_cli.runtime.training.loop import Schedule, require_trainable, train_network
from hybridnet_cli.runtime.training.pieces import dropout
from hybridnet_cli.settings.encoder import EncoderSettings

SCHEDULE = Schedule(rate=2e-3, decay=0.1, epochs=30, steps=3000)
STACKING = replace(SCHEDULE, epochs=10, steps=1000)
MIRRORED = replace(SCHEDULE, epochs=90, steps=9000)  # An autoencoder takes longer to converge.


@using_torch()
def train_perceptron(
    task: str,
    rows: Array,
    chosen: Array,
    targets: Array,
    wanted: Array,
    settings: EncoderSettings,
    context: Context,
) -> tuple[list[Layer], list[Layer], list[float]]:
    """Map rows[chosen[i]] to targets[wanted[i]]. Gives the encoder, the decoder and the losses.

    Training sees images centred and scaled; the first and last layers absorb that afterwards.
    """
    device, pixels = open_device(context.device), rows.shape[1]
    mean = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    scale = float(rows[:: len(rows) // 1000 + 1].var(axis=0).mean()) ** 0.5 or 1

    def standard(images: Array) -> Tensor:
        return torch.from_numpy((images - mean) / scale).to(device)

    def train(name: str, frozen: nn.Module, module: nn.Module, schedule: Schedule) -> list[float]:
        def loss_of(batch: Array) -> Tensor:
            with torch.no_grad():
                inputs = standard(rows[chosen[batch]])
                inputs = frozen(dropout(inputs, settings.noise) if settings.noise else inputs)
            return nn.functional.mse_loss(module(inputs), standard(targets[wanted[batch]]))

        return train_network(
            name, module.to(device), loss_of, len(chosen), schedule, settings, context
        )

    inward, outward = _sizes(settings, pixels)
    require_trainable(sum(map(prod, pairwise(inward + outward[1:]))), "--layers or --size")
    with seeded(context.seed):
        encoder, decoder = _stack(inward), _stack(outward)
        for number in range(1, len(inward) if settings.stack else 0):
            # Each layer learns to give the target through a decoder that is then thrown away.
            at = 2 * (number - 1)
            layer = nn.Sequential(encoder[at : at + 2], nn.Linear(inward[number], pixels))
            train(f"{task}, layer {number}", encoder[:at], layer, STACKING)
    schedule = MIRRORED if settings.net == "autoencoder" else SCHEDULE
    losses = train(task, nn.Identity(), nn.Sequential(encoder, decoder), schedule)

    (first, *inner), (*outer, last) = _dense(encoder), _dense(decoder)
    first = Layer(first.weights / scale, first.bias - mean @ first.weights / scale)
    last = Layer(last.weights * scale, last.bias * scale + mean)
    return [first, *inner], [*outer, last], losses


def _sizes(settings: EncoderSettings, pixels: int) -> tuple[list[int], list[int]]:
    """Layer sizes from the image to the code, and from the code to the output."""
    layers = list(settings.layers)
    code = max(index for index, size in enumerate(layers) if size == min(layers))
    inward = [pixels, *layers[: code + 1]]
    return inward, inward[::-1] if settings.net == "autoencoder" else [*layers[code:], pixels]


def _stack(sizes: list[int]) -> nn.Sequential:
    pairs = [(nn.Linear(*pair), nn.GELU("tanh")) for pair in pairwise(sizes)]
    return nn.Sequential(*[module for pair in pairs for module in pair][:-1])


def _dense(stack: nn.Sequential) -> list[Layer]:
    return [
        Layer(layer.weight.numpy(force=True).T.copy(), layer.bias.numpy(force=True))
        for layer in stack
        if isinstance(layer, nn.Linear)
    ]
