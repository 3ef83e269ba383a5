"""The interface of a family: one way to turn an image into numbers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib import import_module
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from hybridnet_cli.data.contrast import CONTRASTS
from hybridnet_cli.features.augmentation import IDENTITY, SYMMETRIES, Augmentation
from hybridnet_cli.features.views import View
from hybridnet_cli.kernels.vectors import LANES
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.families import FAMILIES
from hybridnet_cli.settings.fields import Settings, Size

if TYPE_CHECKING:
    from torch import Tensor, nn
else:
    Tensor = Any  # torch is slow to import.

Shape: TypeAlias = tuple[int, int, int]  # C×H×W
BATCH_PIXELS = 2**15  # Threads seldom wait for Python between batches of this size.


@dataclass(frozen=True)
class Branch:
    """A family with all its settings decided: one of the members of an extractor."""

    net: str
    settings: Any  # of the family's `settings_class`
    shape: Shape  # of the images that it takes
    contrast: str = "none"
    weight: float = 1
    zoom: float = 1  # With 2, it sees the central half of each side.
    average: str = "none"  # a key of SYMMETRIES

    @property
    def family(self) -> type["Family"]:
        return family_of(self.net)

    @property
    def size(self) -> Size:
        return self.shape[1:]

    @property
    def symmetries(self) -> list[Augmentation]:
        """The copies of a prepared image whose features this branch adds up."""
        return SYMMETRIES[self.average]

    @property
    def has_places(self) -> bool:
        """Whether its views tell one part of an image from another."""
        return self.family.reads_originals or self.family.views_of(self)[0].cells > 1

    def zoomed(self, images: Any) -> Any:
        """The central part of images N×C×H×W that this branch sees."""
        height, width = images.shape[2:]
        top, left = (int(side * (1 - 1 / self.zoom) / 2) for side in (height, width))
        return images[:, :, top : height - top, left : width - left]

    def prepare(self, images: Any) -> Any:
        """Bring float32 images N×C×H×W to this branch's size and contrast."""
        return next(self.prepare_each(images, [IDENTITY]))

    def prepare_each(self, images: Any, copies: Sequence[Augmentation]) -> Iterator[Any]:
        """Prepare each copy of the images. Those that only move whole pixels share a resizing."""
        if self.family.reads_originals:
            yield from [images] * len(copies)
            return
        images = self.zoomed(images)
        resized = cache(lambda: IDENTITY(images, self.size))
        square = images.shape[2] == images.shape[3] and self.size[0] == self.size[1]
        for copy in copies:
            shares = not copy.kind or (copy.kind == "turn" and square)
            yield CONTRASTS[self.contrast](copy(resized() if shares else images, self.size))

    def describe(self) -> dict[str, Any]:
        """As a file keeps it."""
        common = {"size": self.size, "contrast": self.contrast, "net": self.net}
        optional = {"weight": self.weight, "zoom": self.zoom, "average": self.average}
        changed = {key: value for key, value in optional.items() if value != getattr(Branch, key)}
        return common | self.family.stored_settings(self.settings) | changed


@dataclass(frozen=True)
class Examples:
    """What a family learns from: prepared images N×C×H×W, of which the first may have labels."""

    images: Any  # an array, or `Originals` for a family that reads those
    labels: Array = field(default_factory=lambda: np.empty(0, int))  # indexes into `classes`
    classes: Sequence[str] = ()
    ideals: Array | None = None  # classes × pixels: the image that stands for each class


@dataclass(frozen=True)
class Family(ABC):
    """An instance is a learned branch. `arrays` and `notes` are all that is saved of it.

    An array's name starts with the view that it belongs to, as in `pca/layer1/weights`.
    """

    branch: Branch
    arrays: dict[str, Array]
    notes: dict[str, Any] = field(default_factory=dict)  # by the names in `note_names`

    settings_class: ClassVar[type[Settings]]
    ignored_settings: ClassVar[tuple[type[Settings], ...]] = ()  # --branch also accepts these.
    note_names: ClassVar[tuple[str, ...]] = ()
    reads_originals: ClassVar[bool] = False  # It gets `Originals`, by its setting `shrink`.
    pretrained: ClassVar[bool] = False  # It is slow, and its arrays are too large to copy freely.
    stands_alone: ClassVar[bool] = False  # It is never one of several branches.

    # What every family defines.

    @classmethod
    @abstractmethod
    def views_of(cls, branch: Branch) -> list[View]:
        """The views that the branch will give."""

    @classmethod
    @abstractmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self: ...

    @abstractmethod
    def pool(self, responses: Any, out: Array, spans: Sequence[slice]) -> None:
        """Write each view to its span of the columns of `out`, from what `respond` gave.

        An image's values must not depend on the images that come with it.
        """

    @abstractmethod
    def torch_views(self, images: Tensor, constants: Mapping[str, Tensor]) -> list[Tensor]:
        """The same views in torch, each N×size. `constants` are `torch_constants` on the device.

        `images` have been through `torch_respond`.
        """

    # What a family may override.

    @classmethod
    def configure(cls, branch: Branch, given: Mapping[str, Any]) -> list[Branch]:
        """Give the branch its settings: the given ones, completed and checked for its shape."""
        return [replace(branch, settings=cls.settings_class.pick(given))]

    @classmethod
    def stored_settings(cls, settings: Any) -> dict[str, Any]:
        return asdict(settings)

    @property
    def batch_size(self) -> int:
        """The most images that `respond` gets at once: whole vectors of them."""
        return LANES * max(1, min(MATMUL_ROWS, BATCH_PIXELS // prod(self.branch.size)) // LANES)

    @property
    def least_side(self) -> float:
        """An image whose longer side is shorter than this was probably shrunk too far for it."""
        return 0

    # Sharing work between branches that differ only in their last step, the pooling.

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        """Branches for which this is equal share their arrays and the result of `respond`."""
        return replace(branch, weight=1, average="none")

    def respond(self, images: Array) -> Any:
        """The work on prepared images N×C×H×W that comes before the pooling."""
        return images

    def torch_respond(self, images: Tensor, constants: Mapping[str, Any]) -> Any:
        """The part of `torch_views` that such branches share."""
        return images

    def input_for(self, copy: Augmentation) -> Augmentation:
        """The copy of an image whose views stand for `copy`'s: a plainer one, if that will do."""
        return copy

    # For plots. Each gives nothing where it does not apply.

    def coverage(self) -> Array | None:
        """cells × H × W: each pixel's share in each cell of this branch's views."""
        return None

    def filter_banks(self) -> dict[str, list[Array]]:
        """By view, each layer's filters L×C×h×w."""
        return {}

    def first_maps(self, image: Array) -> dict[str, Array]:
        """By view, the first layer's responses L×1×H×W to a prepared image 1×C×H×W."""
        return {}

    def reconstruct(self, rows: Array) -> Array | None:
        """The images N×C×H×W that features are mapped back to."""
        return None

    @property
    def views(self) -> list[View]:
        return self.views_of(self.branch)

    def torch_constants(self) -> dict[str, Any]:
        """Arrays, or torch modules."""
        return self.arrays

    def module(self, *others: "Family") -> "nn.Module":
        """A torch module from prepared images to the list of views.

        The views of `others`, which share this branch's responses, follow its own.
        """
        from hybridnet_cli.features.families.torch_ops import FamilyModule

        return FamilyModule([self, *others])


def family_of(net: str) -> type[Family]:
    module, name = FAMILIES[net].split(":")
    return getattr(import_module(module, __package__), name)
