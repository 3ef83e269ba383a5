"""The interface of a family, which is one way to turn an image into numbers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial, reduce
from importlib import import_module
from math import prod
from operator import add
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

# The pixels in a batch. With fewer, threads would often wait for Python; more take more memory.
BATCH_PIXELS = 2**16


@dataclass(frozen=True)
class Branch:
    """A family with all its settings decided, as one of the members of an extractor."""

    net: str
    settings: Any  # of the family's `settings_class`
    shape: Shape  # of the images that it takes
    contrast: str = "none"
    weight: float = 1
    zoom: float = 1  # With 2, it sees the central half of each side.
    average: str = "none"  # a key of SYMMETRIES

    @property
    def family(self) -> type["Family"]:
        """The class that learns and computes this branch."""
        return family_of(self.net)

    @property
    def size(self) -> Size:
        """The height and width of the images that it takes."""
        return self.shape[1:]

    @property
    def symmetries(self) -> list[Augmentation]:
        """The copies of a prepared image whose features this branch adds up."""
        return SYMMETRIES[self.average]

    @property
    def is_spatial(self) -> bool:
        """Whether its views tell one part of an image from another."""
        return self.family.reads_originals or self.family.views_of(self)[0].cells > 1

    def zoomed(self, images: Any) -> Any:
        """Return the central part of images N×C×H×W that this branch sees."""
        height, width = images.shape[2:]
        hidden_fraction = 1 - 1 / self.zoom
        top = int(height * hidden_fraction / 2)
        left = int(width * hidden_fraction / 2)
        return images[:, :, top : height - top, left : width - left]

    def resized(self, images: Any) -> Any:
        """Return the part of images N×C×H×W that this branch sees, at its size."""
        return IDENTITY(self.zoomed(images), self.size)

    def prepare(self, images: Any) -> Any:
        """Bring float32 images N×C×H×W to this branch's size and contrast."""
        if self.family.reads_originals:
            return images
        return CONTRASTS[self.contrast](self.resized(images))

    def describe(self) -> dict[str, Any]:
        """Return the branch's settings as a file keeps them."""
        description = {"size": self.size, "contrast": self.contrast, "net": self.net}
        description |= self.family.stored_settings(self.settings)
        for name in ("weight", "zoom", "average"):
            default = getattr(Branch, name)
            if getattr(self, name) != default:
                description[name] = getattr(self, name)
        return description


@dataclass(frozen=True)
class Examples:
    """The prepared images that a family learns from. Any unlabelled ones come last."""

    images: Any  # an array N×C×H×W, or `Originals` for a family that reads those
    labels: Array = field(default_factory=lambda: np.empty(0, int))  # indices into `classes`
    classes: Sequence[str] = ()
    ideals: Array | None = None  # classes × pixels: the image that stands for each class


@dataclass(frozen=True)
class Family(ABC):
    """One way to turn an image into numbers, of which an instance is a learned branch.

    `arrays` and `metadata` are all that is saved of it. An array's name starts with the view that
    it belongs to, as in `pca/layer1/weights`.
    """

    branch: Branch
    arrays: dict[str, Array]
    metadata: dict[str, Any] = field(default_factory=dict)  # by the names in `metadata_names`

    settings_class: ClassVar[type[Settings]]
    ignored_settings: ClassVar[tuple[type[Settings], ...]] = ()  # --branch also accepts these.
    metadata_names: ClassVar[tuple[str, ...]] = ()
    reads_originals: ClassVar[bool] = False  # It gets `Originals`, shrunk by its setting `shrink`.
    pretrained: ClassVar[bool] = False  # It is slow, and its arrays are too large to copy freely.
    stands_alone: ClassVar[bool] = False  # It is never one of several branches.

    # Every family defines these.

    @classmethod
    @abstractmethod
    def views_of(cls, branch: Branch) -> list[View]:
        """Return the views that the branch will give."""

    @classmethod
    @abstractmethod
    def learn(cls, branch: Branch, examples: Examples, context: Context) -> Self:
        """Learn the branch's arrays from the examples."""

    @abstractmethod
    def pool(self, responses: Any, out: Array, spans: Sequence[slice]) -> None:
        """Write each view to its span of the columns of `out`, from what `respond` returned.

        An image's values must not depend on the images that come with it.
        """

    @abstractmethod
    def torch_views(self, images: Tensor, constants: Mapping[str, Tensor]) -> list[Tensor]:
        """Compute the same views as `pool` in torch, each as N×size.

        `images` have been through `torch_respond`. `constants` are `torch_constants` on the device.
        """

    # A family may override these.

    @classmethod
    def configure(cls, branch: Branch, options: Mapping[str, Any]) -> list[Branch]:
        """Return the branch with settings from the options, completed and checked for its shape.

        Any further branches that the options ask for follow it in the list.
        """
        return [replace(branch, settings=cls.settings_class.pick(options))]

    @classmethod
    def stored_settings(cls, settings: Any) -> dict[str, Any]:
        """Return the settings that a file keeps."""
        return asdict(settings)

    @property
    def views(self) -> list[View]:
        """The views that this branch gives."""
        return self.views_of(self.branch)

    @property
    def batch_size(self) -> int:
        """The most images that `respond` gets at once, which fill a whole number of vectors."""
        image_count = min(MATMUL_ROWS, BATCH_PIXELS // prod(self.branch.size))
        return LANES * max(1, image_count // LANES)

    @property
    def min_side(self) -> float:
        """The length below which an image's longer side suggests that it was shrunk too far."""
        return 0

    def torch_constants(self) -> dict[str, Any]:
        """Return the arrays and torch modules that `torch_views` needs, by name."""
        return self.arrays

    # These share work between branches that differ only in their last step, the pooling.

    @classmethod
    def before_pooling(cls, branch: Branch) -> Branch:
        """Return the branch without the settings that affect only its pooling.

        Branches for which this is equal share their arrays and the result of `respond`.
        """
        return replace(branch, weight=1, average="none")

    def respond(self, images: Array) -> Any:
        """Do the work on prepared images N×C×H×W that comes before the pooling."""
        return images

    def torch_respond(self, images: Tensor, constants: Mapping[str, Any]) -> Any:
        """Do the work in torch that comes before `torch_views`, and that such branches share."""
        return images

    def input_for(self, copy: Augmentation) -> Augmentation:
        """Return the copy of an image to compute for this one: a plainer one, if that will do."""
        return copy

    def module(self, *others: "Family") -> "nn.Module":
        """Return a torch module that takes prepared images to the list of views.

        The views of `others`, which share this branch's responses, follow its own.
        """
        from hybridnet_cli.features.families.torch_ops import FamilyModule

        # Only the first needs a pretrained network, which makes the responses of all.
        constants = [self.torch_constants()]
        constants += [{} if other.pretrained else other.torch_constants() for other in others]
        return FamilyModule(partial(_shared_torch_views, [self, *others]), constants)

    # These serve plots. Each returns nothing where it does not apply.

    def coverage(self) -> Array | None:
        """Return each pixel's weight in each cell of this branch's views, as cells × H × W."""
        return None

    def filter_banks(self) -> dict[str, list[Array]]:
        """Return each layer's filters L×C×h×w, by view."""
        return {}

    def first_maps(self, image: Array) -> dict[str, Array]:
        """Return the first layer's responses L×1×H×W to a prepared image 1×C×H×W, by view."""
        return {}

    def reconstruct(self, features: Array) -> Array | None:
        """Map features N×D back to images N×C×H×W."""
        return None


def family_of(net: str) -> type[Family]:
    """Import and return the family for a value of --net."""
    module, name = FAMILIES[net].split(":")
    return getattr(import_module(module, __package__), name)


def _shared_torch_views(
    families: Sequence[Family], images: Tensor, constants: Sequence[Mapping[str, Any]]
) -> list[Tensor]:
    """Compute the views of families that share their responses, each with its own constants."""

    @cache
    def respond(symmetry: Augmentation) -> Any:
        return families[0].torch_respond(symmetry(images), constants[0])

    views = []
    for family, family_constants in zip(families, constants, strict=True):
        by_symmetry = [
            family.torch_views(respond(symmetry), family_constants)
            for symmetry in family.branch.symmetries
        ]
        for copies_of_view in zip(*by_symmetry, strict=True):
            views.append(reduce(add, copies_of_view))
    return views
