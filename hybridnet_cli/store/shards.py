"""Which share of a set of images a file holds, and whether some files make up the whole."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.store.files import Header


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    listing: str  # A hash of the whole set's names and labels, which all its shards share.

    @classmethod
    def cut(cls, index: int, count: int, ids: Iterable[str], labels: Iterable[str]) -> Self:
        """Folders are left out of the names: nodes may have the images in different places."""
        hashed = sha256()
        for name, label in zip(ids, labels, strict=True):
            hashed.update(f"{name.rpartition('/')[2]}\0{label}\0".encode())
        return cls(index, count, hashed.hexdigest()[:32])

    @classmethod
    def of(cls, header: Header) -> Self | None:
        return cls(**header.settings["shard"]) if "shard" in header.settings else None

    def rows(self, total: int) -> slice:
        return slice(self.index * total // self.count, (self.index + 1) * total // self.count)

    def __str__(self) -> str:
        return f"shard {self.index}/{self.count}"


def shard_setting(shard: Shard | None) -> dict[str, Any]:
    return {"shard": asdict(shard)} if shard else {}


def in_order(paths: Sequence[Path], headers: Sequence[Header], whole: bool) -> list[int]:
    """The files' places, with each set's shards together and by index.

    A file given twice is refused and, if the sets must be `whole`, so is a gap.
    """
    sets: dict[tuple[str, int], dict[int, int]] = {}
    for place, header in enumerate(headers):
        shard = Shard.of(header) or Shard(0, 1, header.fingerprint)
        members = sets.setdefault((shard.listing, shard.count), {})
        if shard.index in members:
            what = f"it is {shard}, and so is" if shard.count > 1 else "it has the same rows as"
            raise HybridNetError(
                f"{paths[place]}: {what} {paths[members[shard.index]]}; give only one of them"
            )
        members[shard.index] = place
    firsts = {key: paths[min(members.values())] for key, members in sets.items()}
    for listing, count in sets if whole else ():
        for (other, pieces), path in firsts.items():
            if other == listing and pieces != count:
                raise HybridNetError(
                    f"{path}: it is one of {pieces} shards, and {firsts[listing, count]} is one "
                    f"of {count} of the same images; give the files of one run"
                )
    partial = [key for key, members in sets.items() if len(members) < key[1]]
    if whole and partial:
        key, *others = sorted(partial, key=lambda key: -len(sets[key]))
        missing = [f"{index}/{key[1]}" for index in range(key[1]) if index not in sets[key]]
        stray = f" ({firsts[others[0]]} was cut from other images)" if others else ""
        raise HybridNetError(
            f"{firsts[key]}: its set lacks {len(missing):,} of {key[1]:,} shards: "
            f"{some_of(missing, 10)}{stray}; make or finish them, and give them all"
        )
    return [members[index] for members in sets.values() for index in sorted(members)]
