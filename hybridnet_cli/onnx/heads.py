"""These torch modules compute the scores of each head from features N×D."""

import torch
from torch import Tensor, nn

from hybridnet_cli.features.accelerated import NormalizeModule
from hybridnet_cli.learn.heads.base import Head
from hybridnet_cli.learn.heads.knn import TIE_BREAK, Knn
from hybridnet_cli.learn.heads.neural import NeuralHead
from hybridnet_cli.learn.heads.svm import Svm
from hybridnet_cli.validation.splits import class_weights


class SvmModule(nn.Module):
    """The linear head. Weights that are stored as bytes stay bytes in the graph."""

    def __init__(self, svm: Svm) -> None:
        super().__init__()
        self.normalize = NormalizeModule(svm.layout)
        self.bias = torch.tensor(svm.bias)
        self.spans = svm.layout.spans
        self.weights = [
            torch.tensor(svm.raw_weights[:, span].T).contiguous() for span in self.spans
        ]
        self.scales = [torch.tensor(scales) for scales in svm.view_scales.T]

    def forward(self, features: Tensor) -> Tensor:
        normalized = self.normalize(features)
        scores = self.bias
        for span, weights, scales in zip(self.spans, self.weights, self.scales, strict=True):
            scores = scores + normalized[:, span] @ weights.float() * scales
        return scores


class KnnModule(nn.Module):
    """The nearest-neighbour head. Its scores are each class's share of the votes."""

    def __init__(self, knn: Knn) -> None:
        super().__init__()
        self.normalize = NormalizeModule(knn.inputs.source, knn.inputs.reduction)
        self.examples = torch.tensor(knn.examples.T)  # D × examples
        self.labels = torch.tensor(knn.labels).long()
        self.squared_lengths = self.examples.square().sum(dim=0)
        ranks = torch.arange(knn.k).float()[:, None]
        self.vote_by_rank = 1 + TIE_BREAK / 2**ranks
        self.class_weights = torch.tensor(class_weights(knn.labels, knn.balance)).float()

    def forward(self, features: Tensor) -> Tensor:
        # This is the negative squared distance, but for a term that all the examples share.
        closeness = 2 * (self.normalize(features) @ self.examples) - self.squared_lengths
        _, nearest = closeness.topk(len(self.vote_by_rank))

        one_hot = self.labels[nearest][..., None] == torch.arange(len(self.class_weights))
        votes = (one_hot * self.vote_by_rank).sum(dim=1) * self.class_weights
        return votes / votes.sum(dim=1, keepdim=True)


def head_module(head: Head) -> nn.Module:
    """Return a torch module that gives the same scores as the head."""
    if isinstance(head, NeuralHead):
        normalize = NormalizeModule(head.inputs.source, head.inputs.reduction)
        return nn.Sequential(normalize, head.module, nn.Softmax(dim=1))
    if isinstance(head, Knn):
        return KnnModule(head)
    assert isinstance(head, Svm)
    return SvmModule(head)
