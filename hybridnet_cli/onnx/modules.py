"""A whole model as torch modules. Each takes one image, so that nearly all shapes are fixed."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from hybridnet_cli.data.resampling import side_as_tensor
from hybridnet_cli.features.accelerated import BlendModule
from hybridnet_cli.features.augmentation import Augmentation, augmentations_for
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.families.torch_ops import Constants
from hybridnet_cli.features.families.windows.family import SPAN, STRIDE, Windows
from hybridnet_cli.learn.model import Model, head_layout
from hybridnet_cli.onnx.guard import requirements
from hybridnet_cli.onnx.heads import head_module
from hybridnet_cli.onnx.images import fitted, with_contrast


def window_families(extractor: Extractor) -> list[Windows]:
    """Branches that differ only in their weight count once."""
    firsts = [members[0].family for members in extractor.blend.sharing]
    return [family for family in firsts if isinstance(family, Windows)]


class ModelModule(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.extractor = extractor = model.extractor
        self.blend = BlendModule(extractor.blend, extractor.reduction)
        self.head, self.windows = head_module(model.head), window_families(extractor)

    def forward(self, image: Tensor, *peaks: Tensor) -> tuple[Tensor, ...]:
        """From an image C×H×W, and from what `BlockModule` found for each window family.

        It gives the probabilities, and then a shape for each requirement: [1] if met, or else [2].
        """
        working, copies = self.extractor.preprocessing, augmentations_for(self.extractor.augment)
        images = fitted(image[None], working.size, working.fit) if self.windows else image[None]
        images, waiting = with_contrast(images, working.contrast), list(peaks)

        def views_of(number: int, inputs: Sequence[Augmentation]) -> list[Tensor]:
            members = self.extractor.blend.sharing[number]
            if isinstance(family := members[0].family, Windows):
                return [family.view_of(waiting.pop(0))[None]] * len(members)
            zoomed = family.branch.zoomed(images)
            stack = torch.cat([copy(zoomed, family.branch.size) for copy in inputs])
            return self.blend.families[number](with_contrast(stack, family.branch.contrast))

        rows, model = self.blend(views_of, copies)[0], self.model
        scores = self.head(rows[:, : head_layout(model.layout, model.task).size]).mean(dim=0)
        anomaly_score = rows[-1:, -1] if model.task.normal else None
        scores = model.decision.scores(scores[None], anomaly_score)[0]
        outputs = model.decision.exported_outputs(scores, model.head.gives_shares)
        checks = requirements(image, model).values()
        shapes = (2 - met.long()[None] for met in checks)
        return *outputs.values(), *shapes


class WholeImageModule(nn.Module):
    """An image C×H×W as `Windows` cuts its blocks from it."""

    def __init__(self, family: Windows) -> None:
        super().__init__()
        self.family = family

    def forward(self, image: Tensor) -> Tensor:
        factor = self.family.branch.settings.shrink
        shrunk = avg_pool2d(image[None], factor, ceil_mode=True, count_include_pad=False)[0]
        return self.family.normalise_exposure(shrunk)


class BlockModule(nn.Module):
    """Each detector's strongest response in one block of an image, as `Windows` reads it."""

    def __init__(self, family: Windows) -> None:
        super().__init__()
        self.family, self.constants = family, Constants(family.torch_constants())

    def forward(self, block: Tensor, borders: Tensor) -> Tensor:
        """`block` is C×H×W, with so many pixels of its neighbours above it and to its left."""
        constants = self.constants.by_name()
        means, within = self.family.maps_of(block, constants), []
        for first in borders // STRIDE:
            count = means.shape[0]
            places, span = torch.arange(count), side_as_tensor(count).clamp(max=SPAN)
            in_block = (places >= first) & (places < first + self.family.block // STRIDE)
            within.append(in_block & (places + span <= side_as_tensor(count)))
            padded = pad(means, (0, 0, 0, 0, 0, SPAN - 1))
            means = (sum(padded[places + n] for n in range(SPAN)) / span.float()).transpose(0, 1)
        responses = self.family.responses(
            self.family.describe_windows(means).flatten(0, 1), constants
        )
        return self.family.peaks(responses * (within[0][:, None] & within[1]).reshape(-1, 1))
