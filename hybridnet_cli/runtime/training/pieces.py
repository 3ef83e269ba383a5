"""Training on several threads, with results that do not depend on how many there are.

A batch is cut into pieces by its size alone. One thread takes a piece forwards and backwards, with
random numbers of that piece's own, and the pieces' gradients are added in order.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from math import ceil
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.devices import use_one_thread
from hybridnet_cli.runtime.threads import thread_count

PIECE_ROWS = 128  # A batch this large has two pieces; a larger one has pieces of about this size.

Map: TypeAlias = Callable[..., Iterator[Any]]

# None in a batch's first piece, which uses torch's own generator.
_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


@contextmanager
def piece_threads() -> Iterator[Map]:
    """Yield a `map` that runs on the job's threads."""
    with ThreadPoolExecutor(thread_count(), initializer=use_one_thread) as pool:
        yield pool.map if thread_count() > 1 else map


def gradients_of(
    loss_of: Callable[[Array], Tensor], rows: Array, parameters: list[Tensor], in_threads: Map
) -> tuple[float, list[tuple[Tensor, ...]]]:
    """A batch's mean loss, and each piece's share of its gradients."""
    cut = parameters[0].is_cpu and len(rows) >= PIECE_ROWS
    pieces = np.array_split(rows, max(2, len(rows) // PIECE_ROWS) if cut else 1)
    seeds = [None, *torch.randint(2**62, (len(pieces) - 1,)).tolist()]

    def compute(piece: Array, seed: int | None) -> tuple[float, tuple[Tensor, ...]]:
        token = _generator.set(None if seed is None else torch.Generator().manual_seed(seed))
        try:
            with torch.enable_grad():
                loss = loss_of(piece) * (len(piece) / len(rows))
            return loss.item(), torch.autograd.grad(loss, parameters)
        finally:
            _generator.reset(token)

    losses, gradients = zip(*(in_threads if cut else map)(compute, pieces, seeds), strict=True)
    return sum(losses), list(gradients)


def dropout(values: Tensor, share: float) -> Tensor:
    """Dropout that spends one random byte a value: several times quicker on a CPU than torch's."""
    words = values.new_empty(ceil(values.numel() / 8), dtype=torch.int64)
    words.random_(-(2**63), None, generator=_generator.get())
    dropped = min(255, round(256 * share))
    kept = words.view(torch.uint8)[: values.numel()].view(values.shape) >= dropped
    return values * kept.view(torch.uint8).to(values.dtype).mul_(256 / (256 - dropped))


class Dropout(nn.Dropout):
    """torch's dropout, with the piece's own random numbers."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        kept = torch.empty_like(values).bernoulli_(1 - self.p, generator=_generator.get())
        return values * kept.div_(1 - self.p)


class BatchNorm(nn.BatchNorm1d):
    """Normalises each piece by itself. Only a batch's first piece moves the running statistics."""

    def forward(self, values: Tensor) -> Tensor:
        if _generator.get() is None:
            return super().forward(values)
        return nn.functional.batch_norm(values, None, None, self.weight, self.bias, training=True)
