"""Attention fusion: the head of Attn-HybridNet."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.heads.neural import NeuralHead
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.devices import using_torch
from hybridnet_cli.runtime.training.loop import LARGEST_BATCH, Schedule, require_trainable
from hybridnet_cli.runtime.training.pieces import BatchNorm, Dropout, dropout

WIDTH = 512
HEADS = 8
INPUT_DROPOUT = 0.2
DROPOUT = 0.3


class ViewFusion(nn.Module):
    """Algorithm 3 to the letter: the views are the tokens, and one linear layer follows."""

    def __init__(self, layout: Layout, classes: int, dim: int) -> None:
        super().__init__()
        if len({view.cells for view in layout.views}) > 1:
            raise SettingsError("--fusion paper adds views together, so they must be pooled alike")
        self.layout, width = layout, max(view.cells * view.width for view in layout.views)
        require_trainable(width * dim, "--dim")
        self.W, self.w = nn.Linear(width, dim, bias=False), nn.Linear(dim, 1, bias=False)
        self.classify = nn.Linear(width, classes)

    def tokens(self, rows: Tensor) -> Tensor:
        """views × N × width."""
        return _cells(rows, self.layout).view(len(rows), len(self.layout.views), -1).transpose(0, 1)

    def alpha(self, views: Tensor) -> Tensor:
        """softmax(wᵀ tanh(W f)): views × N × 1."""
        return self.w(torch.tanh(self.W(views))).softmax(dim=0)

    def forward(self, rows: Tensor) -> Tensor:
        views = self.tokens(rows)
        return self.classify((views * self.alpha(views)).sum(dim=0))


class CellFusion(nn.Module):
    """The cells are the tokens. Each has its own embedding, so pooling keeps where it came from.

    All embedded cells at once would overflow the CPU's cache. So W is folded into the embeddings
    to find α, and the weighted sum takes one cell at a time.
    """

    def __init__(self, layout: Layout, classes: int, dim: int | None) -> None:
        """Without `dim`, all cells weigh the same."""
        super().__init__()
        self.layout, self.uniform = layout, dim is None
        cells, width = sum(v.cells for v in layout.views), max(v.width for v in layout.views)
        require_trainable(cells * width * WIDTH, "--components or --reduce")
        require_trainable((WIDTH + cells * (width + LARGEST_BATCH)) * (dim or 0), "--dim")
        self.embedding = nn.Parameter(torch.randn(cells, width, WIDTH) / (2 * width**0.5))
        self.position = nn.Parameter(torch.zeros(cells, 1, WIDTH))
        if dim:
            self.W, self.w = nn.Linear(WIDTH, dim, bias=False), nn.Linear(dim, HEADS, bias=False)
        self.classify = nn.Sequential(
            BatchNorm(WIDTH), nn.ReLU(), Dropout(DROPOUT), nn.Linear(WIDTH, classes)
        )

    def tokens(self, rows: Tensor) -> Tensor:
        """cells × N × width."""
        return _cells(rows, self.layout).transpose(0, 1)

    def alpha(self, cells: Tensor) -> Tensor:
        """softmax(wᵀ tanh(W f)) of the embedded cells f, with one w a head: cells × N × heads."""
        if self.uniform:
            return cells.new_full((*cells.shape[:2], HEADS), 1 / len(cells))
        hidden = torch.baddbmm(self.W(self.position), cells, self.W(self.embedding))
        return self.w(torch.tanh(hidden)).softmax(dim=0)

    def forward(self, rows: Tensor) -> Tensor:
        cells = self.tokens(dropout(rows, INPUT_DROPOUT) if self.training else rows)
        if self.uniform:  # The mean of the embedded cells is one product.
            total = _product(cells.transpose(0, 1).flatten(1), self.embedding.flatten(0, 1))
            return self.classify((total + self.position.sum(dim=0)) / len(cells))
        fused = rows.new_zeros(len(rows), HEADS, WIDTH // HEADS)
        for cell, alpha, embedding, position in zip(
            cells, self.alpha(cells), self.embedding, self.position, strict=True
        ):
            token = torch.addmm(position, cell, embedding)
            fused = fused + token.view_as(fused) * alpha[:, :, None]
        return self.classify(fused.flatten(1))


def _product(rows: Tensor, matrix: Tensor) -> Tensor:
    return (
        _NumpyProduct.apply(rows, matrix)
        if rows.is_cpu and torch.is_grad_enabled()
        else rows @ matrix
    )


class _NumpyProduct(torch.autograd.Function):
    """rows @ matrix, with a gradient for the matrix. On AMD's CPUs, torch's MKL is half as fast."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Tensor) -> Tensor:
        ctx.rows = rows.numpy()
        return torch.from_numpy(ctx.rows @ matrix.detach().numpy())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(ctx.rows.T @ gradient.numpy())


def _cells(rows: Tensor, layout: Layout) -> Tensor:
    """N × D as N × cells × width. The cells of a narrower view are padded with zeros."""
    width = max(view.width for view in layout.views)
    if all(view.width == width for view in layout.views):
        return rows.reshape(len(rows), -1, width)
    views = zip(layout.views, layout.spans, strict=True)
    padded = [pad(rows[:, at].unflatten(1, (v.cells, -1)), (0, width - v.width)) for v, at in views]
    return torch.cat(padded, dim=1)


class Attention(NeuralHead):
    name = "attn"
    schedule = Schedule(rate=4e-3, decay=0.05, epochs=8, steps=100)

    @staticmethod
    def body(layout: Layout, notes: dict[str, Any]) -> nn.Module:
        if notes["fusion"] == "paper":
            return ViewFusion(layout, notes["classes"], notes["dim"])
        return CellFusion(
            layout, notes["classes"], notes["dim"] if notes["fusion"] == "cells" else None
        )

    @using_torch()
    @torch.inference_mode()
    def attention(self, features: Array) -> dict[str, Array]:
        """N × cells for each view, the mean over heads. All of an image's weights sum to 1."""
        body = self.module.body
        assert isinstance(body, ViewFusion | CellFusion)
        rows = self.module.standardise(torch.from_numpy(self.inputs.of(features)))
        alpha = body.alpha(body.tokens(rows))
        views = self.inputs.layout.views
        sizes = [view.cells if isinstance(body, CellFusion) else 1 for view in views]
        weights = alpha.mean(dim=2).split(sizes)
        return {view.name: each.numpy().T for view, each in zip(views, weights, strict=True)}
