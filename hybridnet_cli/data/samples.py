"""The table of samples: each image's id, label, group and digest."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.tasks import CLASSES


@dataclass(frozen=True, kw_only=True)
class Samples:
    """What is known of some images, apart from their pixels.

    A feature store or a predictions file has such a table, and a `Dataset` is one with pixels.
    Ids, labels and groups are arrays of str objects. The empty string means that an image has no
    label, or is a group of its own. A digest is a hash of an image, in 16 bytes.
    """

    name: str  # of the source, for messages
    labels: Array
    label_kind: str = CLASSES  # or numbers, or tags
    groups: Array | None = None
    grouped_by: tuple[str, ...] = ()  # the columns and other signs that the groups come from
    skipped: dict[str, str] = field(default_factory=dict)  # by id, why an image was left out
    known_ids: Array | None = None
    known_digests: Array | None = None
    known_thumbnails: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Array | slice) -> Self:
        def selected(column: Array | None) -> Array | None:
            return None if column is None else column[indices]

        return replace(
            self,
            labels=self.labels[indices],
            groups=selected(self.groups),
            known_ids=selected(self.known_ids),
            known_digests=selected(self.known_digests),
            known_thumbnails=selected(self.known_thumbnails),
        )

    @property
    def classes(self) -> list[str]:
        """The distinct labels, in natural order."""
        return encode_labels(self.labels)[1]

    @property
    def has_named_classes(self) -> bool:
        """Whether the labels were made as the names of classes, as those of folders are."""
        pairs = zip(self.labels, self.ids(), strict=True)
        return all(label in Path(name).absolute().parts for label, name in pairs if label)

    def origin_of_label(self, index: int) -> str:
        """Say where an image's label is written, for a message."""
        return self[index : index + 1].ids()[0]

    def ids(self) -> list[str]:
        """Return the name that each image has in tables and messages."""
        assert self.known_ids is not None
        return self.known_ids.tolist()

    def digests(self) -> Array:
        """Return the hash of each image, as uint8 N×16."""
        assert self.known_digests is not None
        return self.known_digests

    @property
    def has_thumbnails(self) -> bool:
        """Whether `thumbnails` can be called. A large or an old store has none."""
        return self.known_thumbnails is not None

    def thumbnails(self) -> Array:
        """Return a small gray copy of each image, as uint8 N×H×W."""
        assert self.known_thumbnails is not None
        return self.known_thumbnails

    def fingerprint(self, extractor: str = "") -> str:
        """Hash the images with their labels and groups, and with any extractor's fingerprint."""
        return fingerprints.of_images(self.digests(), self.labels, extractor, self.groups)

    def ungrouped_fingerprint(self) -> str:
        """Hash the images with their labels, however they are grouped."""
        return fingerprints.of_images(self.digests(), self.labels)
