"""A shard is one share of a set of images. These functions check that a set is complete."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, Self

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.store.files import Header

# A message names this many of the missing shards.
MAX_NAMED_SHARDS = 10


@dataclass(frozen=True)
class Shard:
    """One of `count` consecutive shares of a set of images, as `--shard INDEX/COUNT` names it."""

    index: int
    count: int
    listing: str  # A hash of the whole set's names and labels, which all its shards share.

    @classmethod
    def for_listing(cls, index: int, count: int, ids: Iterable[str], labels: Iterable[str]) -> Self:
        """Make a shard of the set that has these ids and labels.

        The hash leaves out folders, because the nodes of a cluster may have the images in
        different places.
        """
        listing = sha256()
        for image_id, label in zip(ids, labels, strict=True):
            file_name = image_id.rpartition("/")[2]
            listing.update(f"{file_name}\0{label}\0".encode())
        return cls(index, count, listing.hexdigest()[:32])

    @classmethod
    def of(cls, header: Header) -> Self | None:
        """Return the shard that a file holds, or None if it holds a whole set."""
        if "shard" not in header.settings:
            return None
        return cls(**header.settings["shard"])

    def span(self, total: int) -> slice:
        """Return the shard's span within a set of `total` images."""
        start = self.index * total // self.count
        stop = (self.index + 1) * total // self.count
        return slice(start, stop)

    def __str__(self) -> str:
        return f"shard {self.index}/{self.count}"


def shard_setting(shard: Shard | None) -> dict[str, Any]:
    """Return the entry that records a shard among a header's settings."""
    return {"shard": asdict(shard)} if shard else {}


class _ShardSet(NamedTuple):
    """The shards that were given of one set of images."""

    listing: str
    shard_count: int  # of the complete set
    first_path: Path
    positions: dict[int, int]  # for each shard's index, the position of its file among the paths


def order_of_shards(paths: Sequence[Path], headers: Sequence[Header], complete: bool) -> list[int]:
    """Return the positions of the files, with the shards of each set together and in order.

    A file that is given twice is refused. If the sets must be `complete`, so is a missing shard.
    """
    shard_sets = _sort_into_sets(paths, headers)
    if complete:
        _require_same_counts(shard_sets)
        _require_complete(shard_sets)

    order: list[int] = []
    for shard_set in shard_sets:
        order += [position for _, position in sorted(shard_set.positions.items())]
    return order


def _sort_into_sets(paths: Sequence[Path], headers: Sequence[Header]) -> list[_ShardSet]:
    """Group the files by their set of images. A file that is no shard is a set of its own."""
    shard_sets: dict[tuple[str, int], _ShardSet] = {}
    for position, (path, header) in enumerate(zip(paths, headers, strict=True)):
        shard = Shard.of(header) or Shard(0, 1, header.fingerprint)
        key = shard.listing, shard.count
        if key not in shard_sets:
            shard_sets[key] = _ShardSet(shard.listing, shard.count, path, {})

        positions = shard_sets[key].positions
        if shard.index in positions:
            earlier = paths[positions[shard.index]]
            if shard.count > 1:
                problem = f"it is {shard}, and so is {earlier}"
            else:
                problem = f"it has the same images as {earlier}"
            raise HybridNetError(f"{path}: {problem}; give only one of them")
        positions[shard.index] = position
    return list(shard_sets.values())


def _require_same_counts(shard_sets: list[_ShardSet]) -> None:
    """Refuse shards for which the same images were split in two different ways."""
    for first in shard_sets:
        for other in shard_sets:
            if other.listing == first.listing and other.shard_count != first.shard_count:
                raise HybridNetError(
                    f"{other.first_path}: it is one of {other.shard_count} shards, but "
                    f"{first.first_path} is one of {first.shard_count} shards of the same images; "
                    "give only the files of one run"
                )


def _require_complete(shard_sets: list[_ShardSet]) -> None:
    """Refuse a set that lacks shards. If several do, the message is about the largest."""
    incomplete = [
        shard_set for shard_set in shard_sets if len(shard_set.positions) < shard_set.shard_count
    ]
    if not incomplete:
        return

    incomplete.sort(key=lambda shard_set: len(shard_set.positions), reverse=True)
    largest = incomplete[0]
    count = largest.shard_count
    missing = [f"{index}/{count}" for index in range(count) if index not in largest.positions]
    details = some_of(missing, MAX_NAMED_SHARDS)
    if len(incomplete) > 1:
        details += f" ({incomplete[1].first_path} is a shard of other images)"
    raise HybridNetError(
        f"{largest.first_path}: its set lacks {len(missing):,} of {count:,} shards: {details}; "
        "make or finish the missing shards, then give all the files together"
    )
