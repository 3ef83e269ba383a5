"""These torch modules make up a model. Each takes one image, so nearly all shapes are fixed."""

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
from hybridnet_cli.onnx.guard import failed_checks
from hybridnet_cli.onnx.heads import head_module
from hybridnet_cli.onnx.images import normalise_contrast, resize
from hybridnet_cli.tasks.pass_fail import ANOMALY_REASONS, PassFail


def window_families(extractor: Extractor) -> list[Windows]:
    """Return the families that read windows. Branches that differ only in weight count once."""
    families = [members[0].family for members in extractor.blend.members_by_response]
    return [family for family in families if isinstance(family, Windows)]


class ModelModule(nn.Module):
    """A model, apart from the search for its window families' peaks."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.extractor = model.extractor
        self.blend = BlendModule(self.extractor.blend, self.extractor.reduction)
        self.head = head_module(model.head)

        image = torch.zeros(self.extractor.preprocessing.shape)
        reasons = failed_checks(image, torch.zeros(1, model.layout.single.size), model)
        labelled = ANOMALY_REASONS if isinstance(model.task, PassFail) else ()
        self.refusal_reasons = [reason for reason in reasons if reason not in labelled]

    def forward(self, image: Tensor, *peaks: Tensor) -> tuple[Tensor, ...]:
        """Classify an image C×H×W, given what `BlockModule` found for each window family.

        The model's outputs are followed by its scores, and then by a shape for each of
        `refusal_reasons`: [2] if the image is to be refused for it, or else [1].
        """
        model = self.model
        features = self._features(image, peaks)
        head_inputs = features[:, : head_layout(model.layout, model.task).size]
        head_scores = self.head(head_inputs).mean(dim=0)
        anomaly_score = features[-1:, -1] if model.task.normal else None
        scores = model.decision.scores(head_scores[None], anomaly_score)

        failures = failed_checks(image, features[:1], model)
        if isinstance(model.task, PassFail):
            for reason in ANOMALY_REASONS:
                if reason in failures:
                    scores = model.task.favour_anomaly(scores, failures[reason])

        outputs = model.decision.exported_outputs(scores[0], model.head.sums_to_one)
        shapes = [1 + failures[reason].long() for reason in self.refusal_reasons]
        return *outputs.values(), scores[0], *shapes

    def _features(self, image: Tensor, peaks: Sequence[Tensor]) -> Tensor:
        """Return the features of each augmented copy of the image, copies × D."""
        preprocessing = self.extractor.preprocessing
        images = resize(image[None], preprocessing.size, preprocessing.fit)
        images = normalise_contrast(images, preprocessing.contrast)
        remaining_peaks = iter(peaks)

        def views_of(index: int, augmentations: Sequence[Augmentation]) -> list[Tensor]:
            members = self.extractor.blend.members_by_response[index]
            family = members[0].family
            if isinstance(family, Windows):
                sides = torch.stack([side_as_tensor(side) for side in image.shape[1:]]).float()
                height, width = (sides / family.branch.settings.shrink).ceil()
                view = family.view_of(family.allow_for_area(next(remaining_peaks), height * width))
                view = view[None]
                return [view] * len(members)
            branch = family.branch
            zoomed = branch.zoomed(images)
            copies = torch.cat([augment(zoomed, branch.size) for augment in augmentations])
            return self.blend.families[index](normalise_contrast(copies, branch.contrast))

        return self.blend(views_of, augmentations_for(self.extractor.augment))[0]


class WholeImageModule(nn.Module):
    """The preparation of a whole image C×H×W, before `Windows` cuts it into blocks."""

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
        self.family = family
        self.constants = Constants(family.torch_constants())

    def forward(self, block: Tensor, borders: Tensor) -> Tensor:
        """Return the peaks of a block C×H×W.

        `borders` says how many of its pixels, at the top and at the left, are its neighbours'.
        """
        constants = self.constants.by_name()
        maps = self.family.maps_of(block, constants)
        first_row, first_column = borders // STRIDE
        means, is_valid_row = self._average_first_axis(maps, first_row)
        means, is_valid_column = self._average_first_axis(means, first_column)

        windows = self.family.describe_windows(means).flatten(0, 1)
        responses = self.family.responses(windows, constants)
        is_valid = is_valid_row[:, None] & is_valid_column
        return self.family.peaks(responses * is_valid.reshape(-1, 1))

    def _average_first_axis(self, maps: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Average maps h×w×D over windows along their first axis, and transpose them to w×h×D.

        The second result says which of the h windows lie within the maps and belong to this block,
        whose own positions start at `first`.
        """
        count = maps.shape[0]
        positions = torch.arange(count)
        span = side_as_tensor(count).clamp(max=SPAN)
        is_in_block = (positions >= first) & (positions < first + self.family.block_side // STRIDE)
        is_valid = is_in_block & (positions + span <= side_as_tensor(count))

        padded = pad(maps, (0, 0, 0, 0, 0, SPAN - 1))
        sums = sum(padded[positions + offset] for offset in range(SPAN))
        means = sums / span.float()
        return means.transpose(0, 1), is_valid
