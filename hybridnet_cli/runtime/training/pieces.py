"""Training on several threads, with results that do not depend on how many there are.

A batch is cut into pieces by its size alone. One thread takes a piece forwards and backwards, with
random numbers of that piece's own, and the pieces' gradients are added in order.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from math import ceil
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.devices import use_one_thread
from hybridnet_cli.runtime.threads import thread_count

PIECE_ROWS = 128  # A batch this large has two pieces; a larger one has pieces of about this size.

Map: TypeAlias = Callable[..., Iterator[Any]]


class _Piece(NamedTuple):
    rows: Array
    random: np.random.Generator
    is_first: bool


_piece: ContextVar[_Piece] = ContextVar("piece")  # The one that this thread is working on.


@contextmanager
def piece_threads() -> Iterator[Map]:
    """Yield a `map` that runs on the job's threads."""
    with ThreadPoolExecutor(thread_count(), initializer=use_one_thread) as pool:
        yield pool.map if thread_count() > 1 else map


def set_gradients(
    parameters: Sequence[Tensor],
    loss_of: Callable[[Array], Tensor],
    rows: Array,
    random: np.random.Generator,
    in_threads: Map,
) -> float:
    """Set each parameter's `grad` to that of a batch's mean loss, and return the loss."""
    cut = parameters[0].is_cpu and len(rows) >= PIECE_ROWS
    parts = np.array_split(rows, max(2, len(rows) // PIECE_ROWS) if cut else 1)
    pieces = [_Piece(part, random.spawn(1)[0], n == 0) for n, part in enumerate(parts)]

    @torch.enable_grad()
    def compute(piece: _Piece) -> tuple[float, tuple[Tensor, ...]]:
        _piece.set(piece)
        loss = loss_of(piece.rows) * (len(piece.rows) / len(rows))
        return loss.item(), torch.autograd.grad(loss, parameters)

    losses, gradients = zip(*(in_threads if cut else map)(compute, pieces), strict=True)
    for parameter, *shares in zip(parameters, *gradients, strict=True):
        # The gradient of a sum is a broadcast view, which cannot be added to in place.
        parameter.grad = reduce(Tensor.add_, map(Tensor.contiguous, shares))
    return sum(losses)


def dropout(values: Tensor, share: float) -> Tensor:
    """Dropout that spends one random byte a value: several times quicker on a CPU than torch's."""
    words = _piece.get().random.bit_generator.random_raw(ceil(values.numel() / 8))
    dropped = min(255, round(256 * share))
    kept = words.view(np.uint8)[: values.numel()].reshape(values.shape) >= dropped
    return values * torch.from_numpy(kept.view(np.uint8)).to(values).mul_(256 / (256 - dropped))


class Dropout(nn.Dropout):
    """`dropout` as a layer."""

    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p) if self.training else values


class BatchNorm(nn.BatchNorm1d):
    """Normalises each piece by itself. Only a batch's first piece moves the running statistics."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or _piece.get().is_first:
            return super().forward(values)
        return nn.functional.batch_norm(values, None, None, self.weight, self.bias, training=True)
