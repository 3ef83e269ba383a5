"""What a command asks of a source of images."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from threading import Lock

from hybridnet_cli.data.naming import SPLITS
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.sources import SourceSettings


class DecodedImages:
    """Images that are kept once decoded, until they fill so many bytes."""

    def __init__(self, room: int) -> None:
        self._room, self._images, self._lock = room, dict[Hashable, Array](), Lock()

    def get(self, key: Hashable, decode: Callable[[], Array]) -> Array:
        if (image := self._images.get(key)) is None:
            image = decode()
            with self._lock:
                if image.nbytes <= self._room:
                    self._images[key], self._room = image, self._room - image.nbytes
        return image


@dataclass(frozen=True)
class Request:
    """How to open a source."""

    settings: SourceSettings
    usual_split: str | None = None  # The command's choice where --split makes none.
    # By a DICOM header value, the name of its group. One job's sources share these.
    pseudonyms: dict[str, str] = field(default_factory=dict)
    wants_labels: bool = True
    decoded_images: DecodedImages | None = None  # for a job that looks at its images several times

    def split_of(self, name: object, present: Collection[str]) -> str | None:
        """Which of a source's splits to read. None if it has none."""
        wanted = self.settings.split
        if not present:
            return None
        wanted = wanted or (next(iter(present)) if len(present) == 1 else self.usual_split)
        if wanted not in present:
            listed = " and ".join(each for each in SPLITS if each in present)
            raise HybridNetError(f"{name}: it has the splits {listed}; choose one with --split")
        if not self.settings.split:
            log.info(f"{name}: reading the {wanted} split")
        return wanted
