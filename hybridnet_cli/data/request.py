"""A request is what a command asks of a source of images."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

from hybridnet_cli.data.listing import FileOpener, open_binary
from hybridnet_cli.data.naming import SPLITS, as_text
from hybridnet_cli.data.tables.rows import Table
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.paths import with_slashes
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.sources import SourceSettings

OVERHEAD_BYTES = 1024  # Keeping an image takes about this much beside its pixels.


class DecodedImages:
    """A cache of decoded images, of at most `room` bytes.

    Once it is full it takes no more, or with `latest` it evicts the oldest.
    """

    def __init__(self, room: int, latest: bool = False) -> None:
        self._free_bytes = room
        self._keeps_latest = latest
        self._images = OrderedDict[Hashable, Array]()
        self._lock = Lock()

    def get(self, key: Hashable, decode: Callable[[], Array]) -> Array:
        """Return the image with this key from the cache, or else by calling `decode`."""
        image = self._images.get(key)
        if image is None:
            image = decode()
            with self._lock:
                self._add(key, image)
        return image

    def _add(self, key: Hashable, image: Array) -> None:
        """Keep an image if there is room for it, or if room can be made."""
        needed_bytes = image.nbytes + OVERHEAD_BYTES
        while self._keeps_latest and self._images and needed_bytes > self._free_bytes:
            _, oldest = self._images.popitem(last=False)
            self._free_bytes += oldest.nbytes + OVERHEAD_BYTES

        # Another thread may have decoded the same image in the meantime.
        if needed_bytes <= self._free_bytes and key not in self._images:
            self._images[key] = image
            self._free_bytes -= needed_bytes


@dataclass(frozen=True)
class Request:
    """The way in which a command wants a source to be opened."""

    settings: SourceSettings
    default_split: str | None = None  # the command's choice, where --split makes none
    # By a value in a DICOM header, the name of its group. One job's sources share these.
    pseudonyms: dict[str, str] = field(default_factory=dict)
    archives: dict[Path, Any] = field(default_factory=dict)  # those that the job has opened
    wants_labels: bool = True
    decoded_images: DecodedImages | None = None
    finds_groups: bool = True
    merges_splits: bool = False  # whether all splits are read, with a column that names them
    other_ids: Sequence[str] = ()  # of further images that --labels may name
    channel_files: tuple[str, ...] | None = None  # as in training; None if they are to be found

    @property
    def needs_own_labels(self) -> bool:
        """Whether the source must give the labels, as they are wanted and --labels has none."""
        return self.wants_labels and not self.settings.labels

    def table(self, path: object, opener: FileOpener = open_binary) -> Table:
        """Return the table at a path, to be read in any encoding that was asked for."""
        return Table(with_slashes(str(path)), opener, self.settings.encoding)

    def split_of(self, name: object, present: Collection[str]) -> str | None:
        """Choose which of the splits that are `present` in a source to read, if it has any."""
        if not present:
            return None
        default = next(iter(present)) if len(present) == 1 else self.default_split
        wanted = self.settings.split or default
        listed = ", ".join(split for split in SPLITS if split in present)
        if wanted not in present:
            raise HybridNetError(f"{name}: it has the splits {listed}; choose one with --split")
        if len(present) > 1 and not self.settings.split:
            report_step(f"{name}: reading only the {wanted} split; --split chooses among {listed}")
        return wanted

    def indices_of_split(
        self, name: object, splits: Sequence[str], ids: Sequence[str]
    ) -> list[int]:
        """Return the indices of the images to read, from each image's split or the empty string."""
        if self.merges_splits:
            return list(range(len(splits)))
        wanted = self.split_of(name, set(splits) - {""}) or ""
        outside_count = splits.count("")
        if wanted and outside_count:
            example = as_text(ids[splits.index("")])
            note(
                f"{name}: passed over {outside_count:,} images that are in none of the splits "
                f"train, val and test, such as {example}; to use them, put them in one"
            )
        return [index for index, split in enumerate(splits) if split == wanted]
