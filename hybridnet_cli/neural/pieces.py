"""Training on several threads, with results that do not depend on how many there are.

A large sum is cut into pieces by its size alone. Each piece is computed, forwards and backwards,
by one thread, and the pieces are added in order.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from hybridnet_cli.neural.devices import use_one_thread
from hybridnet_cli.parallel import thread_count

PIECE_PRODUCTS = 2**23  # A piece has at least this many multiplications.
MOST_PIECES = 8

_map: ContextVar[Callable[..., Iterator[Any]]] = ContextVar("map", default=map)


@contextmanager
def piece_threads() -> Iterator[None]:
    """Within the block, pieces are spread over the job's threads."""
    threads = thread_count()
    with ThreadPoolExecutor(threads, initializer=use_one_thread) as pool:
        token = _map.set(pool.map if threads > 1 else map)
        try:
            yield
        finally:
            _map.reset(token)


def sum_in_pieces(partial_sum: Callable[..., Tensor], products: int, *terms: Tensor) -> Tensor:
    """`partial_sum(*terms)`, a sum over the terms' first axis that takes so many `products`."""
    most = min(MOST_PIECES, len(terms[0]), products // PIECE_PRODUCTS)
    if most < 2 or not terms[0].is_cpu or not torch.is_grad_enabled():
        return partial_sum(*terms)
    return _SumInPieces.apply(partial_sum, 2 ** (most.bit_length() - 1), *terms)


class _SumInPieces(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, partial_sum: Callable[..., Tensor], count: int, *terms: Tensor) -> Tensor:
        def compute(*piece: Tensor) -> tuple[Tensor, list[Tensor]]:
            pairs = zip(piece, terms, strict=True)
            leaves = [part.detach().requires_grad_(term.requires_grad) for part, term in pairs]
            with torch.enable_grad():
                return partial_sum(*leaves), leaves

        ctx.terms = terms
        ctx.pieces = list(_map.get()(compute, *(term.tensor_split(count) for term in terms)))
        total = ctx.pieces[0][0].clone()
        for part, _ in ctx.pieces[1:]:
            total += part
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        whole = {n: torch.empty_like(t) for n, t in enumerate(ctx.terms) if t.requires_grad}

        def compute(piece: tuple[Tensor, list[Tensor]], *targets: Tensor) -> None:
            found = torch.autograd.grad(piece[0], [piece[1][n] for n in whole], gradient)
            for target, part in zip(targets, found, strict=True):
                target.copy_(part)

        targets = (each.tensor_split(len(ctx.pieces)) for each in whole.values())
        list(_map.get()(compute, ctx.pieces, *targets))
        return None, None, *map(whole.get, range(len(ctx.terms)))


def product(rows: Tensor, matrix: Tensor) -> Tensor:
    """rows @ matrix, in pieces."""
    return sum_in_pieces(_transposed_product, len(rows) * matrix.numel(), rows.T, matrix)


def _transposed_product(columns: Tensor, matrix: Tensor) -> Tensor:
    return columns.T @ matrix


class Linear(nn.Linear):
    """A linear layer that trains in pieces if it is large."""

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) * self.weight.numel() < 2 * PIECE_PRODUCTS:
            return super().forward(rows)
        return product(rows, self.weight.T) + self.bias
