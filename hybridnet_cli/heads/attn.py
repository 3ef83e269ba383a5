"""Attention fusion: the head of Attn-HybridNet."""

from typing import Any

import torch
from torch import Tensor, nn

from hybridnet_cli.arrays import Array, Layout
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.heads.neural import NeuralHead
from hybridnet_cli.neural.training import Recipe, dropout, product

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
        self.tokens, width = len(layout.views), layout.size // len(layout.views)
        self.W, self.w = nn.Linear(width, dim, bias=False), nn.Linear(dim, 1, bias=False)
        self.classify = nn.Linear(width, classes)

    def alpha(self, views: Tensor) -> Tensor:
        """softmax(wᵀ tanh(W f)): views × N × 1."""
        return self.w(torch.tanh(self.W(views))).softmax(dim=0)

    def forward(self, rows: Tensor) -> Tensor:
        views = _split(rows, self.tokens)
        return self.classify((views * self.alpha(views)).sum(dim=0))


class CellFusion(nn.Module):
    """The cells are the tokens. Each has its own embedding, so pooling keeps where it came from.

    All embedded cells at once would overflow the CPU's cache. So W is folded into the embeddings
    to find α, and the weighted sum takes one cell at a time.
    """

    def __init__(self, layout: Layout, classes: int, dim: int | None) -> None:
        """Without `dim`, all cells weigh the same."""
        super().__init__()
        self.tokens, self.uniform = sum(view.cells for view in layout.views), dim is None
        width = layout.size // self.tokens
        start = torch.randn(self.tokens, width, WIDTH) / (2 * width**0.5)
        self.embedding = nn.Parameter(start)
        self.position = nn.Parameter(torch.zeros(self.tokens, 1, WIDTH))
        if dim:
            self.W, self.w = nn.Linear(WIDTH, dim, bias=False), nn.Linear(dim, HEADS, bias=False)
        self.classify = nn.Sequential(
            nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(WIDTH, classes)
        )

    def alpha(self, cells: Tensor) -> Tensor:
        """softmax(wᵀ tanh(W f)) of the embedded cells f, with one w a head: cells × N × heads."""
        if self.uniform:
            return cells.new_full((*cells.shape[:2], HEADS), 1 / len(cells))
        hidden = torch.baddbmm(self.W(self.position), cells, self.W(self.embedding))
        return self.w(torch.tanh(hidden)).softmax(dim=0)

    def forward(self, rows: Tensor) -> Tensor:
        rows = dropout(rows, INPUT_DROPOUT) if self.training else rows
        if self.uniform:  # The mean of the embedded cells is one product.
            total = product(rows, self.embedding.flatten(0, 1)) + self.position.sum(dim=0)
            return self.classify(total / self.tokens)
        cells = _split(rows, self.tokens)
        fused = rows.new_zeros(len(rows), HEADS, WIDTH // HEADS)
        for cell, alpha, embedding, position in zip(
            cells, self.alpha(cells), self.embedding, self.position, strict=True
        ):
            token = torch.addmm(position, cell, embedding)
            fused = fused + token.view_as(fused) * alpha[:, :, None]
        return self.classify(fused.flatten(1))


def _split(rows: Tensor, tokens: int) -> Tensor:
    """N × D as tokens × N × width."""
    return rows.reshape(len(rows), tokens, -1).transpose(0, 1)


class Attention(NeuralHead):
    recipe = Recipe(rate=4e-3, decay=0.05, epochs=8, steps=100)

    @staticmethod
    def body(layout: Layout, notes: dict[str, Any]) -> nn.Module:
        if notes["fusion"] == "paper":
            return ViewFusion(layout, notes["classes"], notes["dim"])
        return CellFusion(
            layout, notes["classes"], notes["dim"] if notes["fusion"] == "cells" else None
        )

    @torch.inference_mode()
    def attention(self, features: Array) -> dict[str, Array]:
        """N × cells for each view, the mean over heads. All of an image's weights sum to 1."""
        body = self.module.body
        assert isinstance(body, ViewFusion | CellFusion)
        rows = self.module.standardise(torch.from_numpy(self.inputs.of(features)))
        alpha = body.alpha(_split(rows, body.tokens))
        views = self.inputs.layout.views
        sizes = [view.cells if isinstance(body, CellFusion) else 1 for view in views]
        weights = alpha.mean(dim=2).split(sizes)
        return {view.name: each.numpy().T for view, each in zip(views, weights, strict=True)}
