"""The heads in torch, from rows of features to scores."""

import torch
from torch import Tensor, nn

from hybridnet_cli.features.accelerated import RowsModule
from hybridnet_cli.learn.heads.base import Head
from hybridnet_cli.learn.heads.knn import TIE_BREAK, Knn
from hybridnet_cli.learn.heads.neural import NeuralHead
from hybridnet_cli.learn.heads.svm import Svm
from hybridnet_cli.validation.splits import class_weights


class SvmModule(nn.Module):
    def __init__(self, svm: Svm) -> None:
        super().__init__()
        self.rows, self.bias = RowsModule(svm.layout), torch.tensor(svm.bias)
        self.weights = torch.tensor(svm.stored.T).contiguous()
        self.scales = torch.ones(1) if svm.scales is None else torch.tensor(svm.scales[:, 0])

    def forward(self, rows: Tensor) -> Tensor:
        return self.rows(rows) @ self.weights.float() * self.scales + self.bias


class KnnModule(nn.Module):
    def __init__(self, knn: Knn) -> None:
        super().__init__()
        self.rows = RowsModule(knn.inputs.source, knn.inputs.reduction)
        self.examples, self.labels = torch.tensor(knn.rows.T), torch.tensor(knn.labels).long()
        self.squares = self.examples.square().sum(dim=0)
        self.votes = 1 + TIE_BREAK / 2 ** torch.arange(knn.k).float()[:, None]
        self.shares = torch.tensor(class_weights(knn.labels, knn.balance)).float()

    def forward(self, rows: Tensor) -> Tensor:
        nearest = (2 * (self.rows(rows) @ self.examples) - self.squares).topk(len(self.votes))[1]
        classes = self.labels[nearest][..., None] == torch.arange(len(self.shares))
        votes = (classes * self.votes).sum(dim=1) * self.shares
        return votes / votes.sum(dim=1, keepdim=True)


def head_module(head: Head) -> nn.Module:
    if isinstance(head, NeuralHead):
        rows = RowsModule(head.inputs.source, head.inputs.reduction)
        return nn.Sequential(rows, head.module, nn.Softmax(dim=1))
    if isinstance(head, Knn):
        return KnnModule(head)
    assert isinstance(head, Svm)
    return SvmModule(head)
