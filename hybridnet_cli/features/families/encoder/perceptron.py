"""The training of a multilayer perceptron, in torch, to map images to target images."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hybridnet_cli.features.families.layers import Layer
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.devices import open_device, seeded, using_torch
from hybridnet_cli.runtime.training.loop import Schedule, require_trainable, train_network
from hybridnet_cli.runtime.training.micro_batches import dropout
from hybridnet_cli.settings.encoder import EncoderSettings

SCHEDULE = Schedule(rate=2e-3, decay=0.1, epochs=30, steps=3000)
STACKING_SCHEDULE = replace(SCHEDULE, epochs=10, steps=1000)  # for each layer alone, with --stack
AUTOENCODER_SCHEDULE = replace(SCHEDULE, epochs=90, steps=9000)  # It takes longer to converge.
SCALE_IMAGES = 1000  # Up to this many images settle the scale of the pixels.


@using_torch()
def train_perceptron(
    task: str,
    images: Array,
    image_indices: Array,
    targets: Array,
    target_indices: Array,
    settings: EncoderSettings,
    context: Context,
) -> tuple[list[Layer], list[Layer], list[float]]:
    """Learn to map images[image_indices[i]] to targets[target_indices[i]], both of them flat.

    Returns the encoder, the decoder and each epoch's loss. Training sees the images centred and
    scaled; the first and last layers absorb that afterwards.
    """
    device = open_device(context.device)
    pixel_count = images.shape[1]
    mean = images.mean(axis=0, dtype=np.float64).astype(np.float32)
    step = len(images) // SCALE_IMAGES + 1
    variance = float(images[::step].var(axis=0).mean())
    scale = variance**0.5 or 1

    def standardise(pixels: Array) -> Tensor:
        return torch.from_numpy((pixels - mean) / scale).to(device)

    def train(name: str, frozen: nn.Module, module: nn.Module, schedule: Schedule) -> list[float]:
        """Train `module` on what the `frozen` layers make of the images."""

        def loss_of(batch: Array) -> Tensor:
            with torch.no_grad():
                inputs = standardise(images[image_indices[batch]])
                if settings.noise:
                    inputs = dropout(inputs, settings.noise)
                inputs = frozen(inputs)
            outputs = module(inputs)
            return nn.functional.mse_loss(outputs, standardise(targets[target_indices[batch]]))

        module = module.to(device)
        return train_network(name, module, loss_of, len(image_indices), schedule, settings, context)

    encoder_sizes, decoder_sizes = _layer_sizes(settings, pixel_count)
    all_sizes = encoder_sizes + decoder_sizes[1:]
    weight_count = sum(inputs * outputs for inputs, outputs in pairwise(all_sizes))
    require_trainable(weight_count, "--layers or --size")

    with seeded(context.seed):
        encoder = _perceptron(encoder_sizes)
        decoder = _perceptron(decoder_sizes)
        if settings.stack:
            # Each layer learns to give the target through a decoder that is then thrown away.
            for number, size in enumerate(encoder_sizes[1:], 1):
                start = 2 * (number - 1)  # A layer is two modules: a linear one and its GELU.
                layer = nn.Sequential(encoder[start : start + 2], nn.Linear(size, pixel_count))
                train(f"{task}, layer {number}", encoder[:start], layer, STACKING_SCHEDULE)

    schedule = AUTOENCODER_SCHEDULE if settings.net == "autoencoder" else SCHEDULE
    losses = train(task, nn.Identity(), nn.Sequential(encoder, decoder), schedule)

    encoder_layers = _numpy_layers(encoder)
    weights, bias = encoder_layers[0]
    encoder_layers[0] = Layer(weights / scale, bias - mean @ weights / scale)

    decoder_layers = _numpy_layers(decoder)
    weights, bias = decoder_layers[-1]
    decoder_layers[-1] = Layer(weights * scale, bias * scale + mean)
    return encoder_layers, decoder_layers, losses


def _layer_sizes(settings: EncoderSettings, pixel_count: int) -> tuple[list[int], list[int]]:
    """Return the sizes from the image to the code, and those from the code to the output.

    The code is the last of the narrowest layers.
    """
    sizes = list(settings.layers)
    code_index = max(index for index, size in enumerate(sizes) if size == min(sizes))
    encoder_sizes = [pixel_count, *sizes[: code_index + 1]]
    if settings.net == "autoencoder":
        return encoder_sizes, encoder_sizes[::-1]
    return encoder_sizes, [*sizes[code_index:], pixel_count]


def _perceptron(sizes: list[int]) -> nn.Sequential:
    """Return linear layers between these sizes, with GELU after all but the last."""
    modules: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        modules += [nn.Linear(inputs, outputs), nn.GELU("tanh")]
    return nn.Sequential(*modules[:-1])


def _numpy_layers(perceptron: nn.Sequential) -> list[Layer]:
    return [
        Layer(module.weight.numpy(force=True).T.copy(), module.bias.numpy(force=True))
        for module in perceptron
        if isinstance(module, nn.Linear)
    ]
