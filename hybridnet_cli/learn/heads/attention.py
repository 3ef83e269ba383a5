"""Attention fusion is the head of Attn-HybridNet."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.heads.neural import NeuralHead
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.devices import using_torch
from hybridnet_cli.runtime.training.loop import MAX_BATCH, Schedule, require_trainable
from hybridnet_cli.runtime.training.micro_batches import BatchNorm, Dropout, dropout

# Each cell is embedded in this many values, which are shared evenly among the attention heads. A
# wider embedding can hold more, but the time and the size of the model grow with it.
EMBEDDING_WIDTH = 512
ATTENTION_HEADS = 8
# In training, these shares of the features and of the fused values are dropped. More dropout
# overfits less, but learns more slowly.
INPUT_DROPOUT = 0.2
FUSED_DROPOUT = 0.3


class ViewFusion(nn.Module):
    """The paper's Algorithm 3 to the letter: the views are the tokens, and a linear layer follows.

    `W`, `w` and alpha have the paper's names.
    """

    def __init__(self, layout: Layout, class_count: int, dim: int) -> None:
        super().__init__()
        if len({view.cells for view in layout.views}) > 1:
            raise SettingsError(
                "--fusion paper adds the views together, so they must be pooled alike; give all "
                "the branches the same blocks, or use --fusion cells"
            )
        width = max(view.size for view in layout.views)
        require_trainable(width * dim, "--dim")

        self.layout = layout
        self.W = nn.Linear(width, dim, bias=False)
        self.w = nn.Linear(dim, 1, bias=False)
        self.classify = nn.Linear(width, class_count)

    def tokens(self, features: Tensor) -> Tensor:
        """Arrange features N×D as views × N × width."""
        cells = _as_cells(features, self.layout)
        return cells.view(len(features), len(self.layout.views), -1).transpose(0, 1)

    def alpha(self, views: Tensor) -> Tensor:
        """Return the attention weights softmax(wᵀ tanh(W f)) of the views f, as views × N × 1."""
        return self.w(torch.tanh(self.W(views))).softmax(dim=0)

    def forward(self, features: Tensor) -> Tensor:
        views = self.tokens(features)
        fused = (views * self.alpha(views)).sum(dim=0)
        return self.classify(fused)


class CellFusion(nn.Module):
    """Attention in which the cells are the tokens.

    Each cell has its own embedding, so the fused vector still tells where a pattern was. All the
    embedded cells at once would overflow the CPU's cache. So W is folded into the embeddings to
    find alpha, and the weighted sum takes one cell at a time.
    """

    def __init__(self, layout: Layout, class_count: int, dim: int | None) -> None:
        """Make an untrained network. Without `dim`, all the cells get the same weight."""
        super().__init__()
        cell_count = sum(view.cells for view in layout.views)
        cell_width = max(view.width for view in layout.views)
        require_trainable(cell_count * cell_width * EMBEDDING_WIDTH, "--components or --reduce")
        # Each unit of `dim` adds to W, to the folded embeddings, and to a batch's hidden values.
        values_per_dim = EMBEDDING_WIDTH + cell_count * (cell_width + MAX_BATCH)
        require_trainable(values_per_dim * (dim or 0), "--dim")

        self.layout = layout
        self.is_uniform = dim is None
        self.embedding = nn.Parameter(
            torch.randn(cell_count, cell_width, EMBEDDING_WIDTH) / (2 * cell_width**0.5)
        )
        self.position = nn.Parameter(torch.zeros(cell_count, 1, EMBEDDING_WIDTH))
        if dim:
            self.W = nn.Linear(EMBEDDING_WIDTH, dim, bias=False)
            self.w = nn.Linear(dim, ATTENTION_HEADS, bias=False)
        self.classify = nn.Sequential(
            BatchNorm(EMBEDDING_WIDTH),
            nn.ReLU(),
            Dropout(FUSED_DROPOUT),
            nn.Linear(EMBEDDING_WIDTH, class_count),
        )

    def tokens(self, features: Tensor) -> Tensor:
        """Arrange features N×D as cells × N × width."""
        return _as_cells(features, self.layout).transpose(0, 1)

    def alpha(self, cells: Tensor) -> Tensor:
        """Return the attention weights of the cells, as cells × N × attention heads.

        They are softmax(wᵀ tanh(W f)) of the embedded cells f, with a w for each attention head.
        """
        if self.is_uniform:
            cell_count, image_count, _ = cells.shape
            return cells.new_full((cell_count, image_count, ATTENTION_HEADS), 1 / cell_count)
        hidden = torch.baddbmm(self.W(self.position), cells, self.W(self.embedding))
        return self.w(torch.tanh(hidden)).softmax(dim=0)

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            features = dropout(features, INPUT_DROPOUT)
        cells = self.tokens(features)
        fused = self._mean(cells) if self.is_uniform else self._weighted_sum(cells)
        return self.classify(fused)

    def _mean(self, cells: Tensor) -> Tensor:
        """Return the mean of the embedded cells, which takes only one product."""
        total = _matmul(cells.transpose(0, 1).flatten(1), self.embedding.flatten(0, 1))
        return (total + self.position.sum(dim=0)) / len(cells)

    def _weighted_sum(self, cells: Tensor) -> Tensor:
        """Add up the embedded cells. Each attention head weighs its own part of the embedding."""
        image_count = cells.shape[1]
        fused = cells.new_zeros(image_count, ATTENTION_HEADS, EMBEDDING_WIDTH // ATTENTION_HEADS)
        for cell, alpha, embedding, position in zip(
            cells, self.alpha(cells), self.embedding, self.position, strict=True
        ):
            token = torch.addmm(position, cell, embedding)
            fused = fused + token.view_as(fused) * alpha[:, :, None]
        return fused.flatten(1)


def _matmul(features: Tensor, matrix: Tensor) -> Tensor:
    """Return features @ matrix. In training on a CPU, NumPy computes it."""
    if features.is_cpu and torch.is_grad_enabled():
        return _NumpyMatmul.apply(features, matrix)
    return features @ matrix


class _NumpyMatmul(torch.autograd.Function):
    """The product features @ matrix in NumPy, with a gradient for the matrix alone.

    On AMD's CPUs, torch's MKL is only half as fast.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, matrix: Tensor) -> Tensor:
        ctx.features = features.numpy()
        return torch.from_numpy(ctx.features @ matrix.detach().numpy())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(ctx.features.T @ gradient.numpy())


def _as_cells(features: Tensor, layout: Layout) -> Tensor:
    """Arrange features N×D as N × cells × width. A narrower view's cells are padded with zeros."""
    width = max(view.width for view in layout.views)
    if all(view.width == width for view in layout.views):
        return features.reshape(len(features), -1, width)

    padded_views = []
    for view, span in layout.placed_views:
        cells = features[:, span].unflatten(1, (view.cells, -1))
        padded_views.append(pad(cells, (0, width - view.width)))
    return torch.cat(padded_views, dim=1)


class Attention(NeuralHead):
    """The head that fuses cells or views by attention, and classifies the result."""

    name = "attn"
    schedule = Schedule(rate=4e-3, decay=0.05, epochs=8, steps=100)

    @staticmethod
    def build_body(layout: Layout, fitted_settings: dict[str, Any]) -> nn.Module:
        if fitted_settings["fusion"] == "paper":
            return ViewFusion(layout, fitted_settings["classes"], fitted_settings["dim"])
        if fitted_settings["fusion"] == "cells":
            return CellFusion(layout, fitted_settings["classes"], fitted_settings["dim"])
        return CellFusion(layout, fitted_settings["classes"], dim=None)

    @using_torch()
    @torch.inference_mode()
    def attention(self, features: Array) -> dict[str, Array]:
        """Return the attention weights, N × cells, under each view's name.

        They are the mean over the attention heads, and all of an image's weights sum to 1. With the
        paper's fusion, a view has a single weight.
        """
        body = self.module.body
        assert isinstance(body, ViewFusion | CellFusion)
        standardised = self.module.standardise(torch.from_numpy(self.inputs.transform(features)))
        alpha = body.alpha(body.tokens(standardised)).mean(dim=2)

        views = self.inputs.layout.views
        token_counts = [view.cells if isinstance(body, CellFusion) else 1 for view in views]
        return {
            view.name: weights.numpy().T
            for view, weights in zip(views, alpha.split(token_counts), strict=True)
        }
