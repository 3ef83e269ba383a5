"""Training runs on several threads, with results that do not depend on how many there are.

A batch is cut into micro-batches, by its size alone. One thread takes a micro-batch forwards and
backwards, with a random generator of that micro-batch's own, and the gradients are added in order.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from math import ceil
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.devices import use_one_thread
from hybridnet_cli.runtime.threads import thread_count

# A batch of this size is cut in two, and a larger one into micro-batches of about this size.
# Smaller ones would occupy more threads, but each has its own copy of the gradients.
MICRO_BATCH_SIZE = 128

Map: TypeAlias = Callable[..., Iterator[Any]]


class _MicroBatch(NamedTuple):
    """The part of a batch that one thread works on."""

    indices: Array
    random: np.random.Generator
    is_first: bool


_current_micro_batch: ContextVar[_MicroBatch] = ContextVar("current_micro_batch")


@contextmanager
def training_threads() -> Iterator[Map]:
    """Yield a `map` that runs on the job's threads."""
    with ThreadPoolExecutor(thread_count(), initializer=use_one_thread) as pool:
        yield pool.map if thread_count() > 1 else map


def set_gradients(
    parameters: Sequence[Tensor],
    loss_of: Callable[[Array], Tensor],
    batch: Array,
    random: np.random.Generator,
    threaded_map: Map,
) -> float:
    """Set each parameter's `grad` to the gradient of a batch's mean loss, and return the loss."""
    is_divided = parameters[0].is_cpu and len(batch) >= MICRO_BATCH_SIZE
    part_count = max(2, len(batch) // MICRO_BATCH_SIZE) if is_divided else 1
    micro_batches = [
        _MicroBatch(indices, random.spawn(1)[0], is_first=number == 0)
        for number, indices in enumerate(np.array_split(batch, part_count))
    ]

    @torch.enable_grad()
    def loss_and_gradients(micro_batch: _MicroBatch) -> tuple[float, tuple[Tensor, ...]]:
        _current_micro_batch.set(micro_batch)
        share_of_batch = len(micro_batch.indices) / len(batch)
        loss = loss_of(micro_batch.indices) * share_of_batch
        return loss.item(), torch.autograd.grad(loss, parameters)

    map_parts: Map = threaded_map if is_divided else map
    results = list(map_parts(loss_and_gradients, micro_batches))
    for number, parameter in enumerate(parameters):
        parameter.grad = _sum_in_place([gradients[number] for _, gradients in results])
    return sum(loss for loss, _ in results)


def _sum_in_place(gradients: list[Tensor]) -> Tensor:
    """Add up gradients in order, in the memory of the first."""
    # The gradient of a sum is a broadcast view, which cannot be added to unless it is copied.
    total = gradients[0].contiguous()
    for gradient in gradients[1:]:
        total.add_(gradient.contiguous())
    return total


def dropout(values: Tensor, share: float) -> Tensor:
    """Set about this share of the values to zero, and scale up the others to make up for it.

    It spends one random byte on each value, which on a CPU is several times quicker than torch's.
    """
    generator = _current_micro_batch.get().random.bit_generator
    random_words = generator.random_raw(ceil(values.numel() / 8))
    random_bytes = random_words.view(np.uint8)[: values.numel()].reshape(values.shape)

    threshold = min(255, round(256 * share))
    is_kept = random_bytes >= threshold
    factors = torch.from_numpy(is_kept.view(np.uint8)).to(values)
    factors.mul_(256 / (256 - threshold))
    return values * factors


class Dropout(nn.Dropout):
    """A layer that applies `dropout` in training."""

    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p) if self.training else values


class BatchNorm(nn.BatchNorm1d):
    """Batch normalisation of each micro-batch by itself.

    Only a batch's first micro-batch updates the running statistics.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or _current_micro_batch.get().is_first:
            return super().forward(values)
        return nn.functional.batch_norm(
            values,
            running_mean=None,
            running_var=None,
            weight=self.weight,
            bias=self.bias,
            training=True,
        )
