"""What a command asks of a source of images."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from threading import Lock

from hybridnet_cli.data.naming import SPLITS, as_text
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.sources import SourceSettings

OVERHEAD = 1024  # bytes of keeping an image, beside its pixels


class DecodedImages:
    """A cache of decoded images in `room` bytes. It keeps the first ones, or the `latest`."""

    def __init__(self, room: int, latest: bool = False) -> None:
        self._room, self._latest = room, latest
        self._images, self._lock = OrderedDict[Hashable, Array](), Lock()

    def get(self, key: Hashable, decode: Callable[[], Array]) -> Array:
        if (image := self._images.get(key)) is None:
            image = decode()
            with self._lock:
                while self._latest and self._images and image.nbytes + OVERHEAD > self._room:
                    self._room += self._images.popitem(last=False)[1].nbytes + OVERHEAD
                if image.nbytes + OVERHEAD <= self._room and key not in self._images:
                    self._images[key] = image
                    self._room -= image.nbytes + OVERHEAD
        return image


@dataclass(frozen=True)
class Request:
    """How to open a source."""

    settings: SourceSettings
    default_split: str | None = None  # The command's choice where --split makes none.
    # By a DICOM header value, the name of its group. One job's sources share these.
    pseudonyms: dict[str, str] = field(default_factory=dict)
    wants_labels: bool = True
    decoded_images: DecodedImages | None = None
    finds_groups: bool = True
    other_ids: Sequence[str] = ()  # of further images that --labels may name

    def split_of(self, name: object, present: Collection[str]) -> str | None:
        """Which of a source's splits to read. None if it has none."""
        if not present:
            return None
        default = next(iter(present)) if len(present) == 1 else self.default_split
        wanted = self.settings.split or default
        if wanted not in present:
            listed = " and ".join(split for split in SPLITS if split in present)
            raise HybridNetError(f"{name}: it has the splits {listed}; choose one with --split")
        if not self.settings.split:
            report_step(f"{name}: reading the {wanted} split")
        return wanted

    def rows_of_split(self, name: object, splits: Sequence[str], ids: Sequence[str]) -> list[int]:
        """The rows to read. `splits` has each image's split, or the empty string."""
        wanted = self.split_of(name, set(splits) - {""}) or ""
        if wanted and (outside := splits.count("")):
            note(
                f"{name}: passed over {outside:,} images that are in none of the splits train, val "
                f"and test, such as {as_text(ids[splits.index('')])}; put them in one"
            )
        return [row for row, split in enumerate(splits) if split == wanted]
