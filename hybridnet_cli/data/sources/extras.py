"""Image files in a folder that are no examples: masks, and a second copy of the whole tree."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from os.path import basename, splitext

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.naming import MASK_WORD
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import sample

LOOKED_AT = 8  # files of each kind
SURE_WORD = re.compile("mask|truth|gt|seg|anno|trimap")
MASK_SIZE = 128, 128
# In a mask, at least this share of the pixels has one of so many commonest levels, out of 64.
FLAT_SHARE, MASK_LEVELS = 0.97, 6


def extra_rows(source: FileSource, paths: list[str]) -> set[int]:
    """The rows to pass over. `paths` are those of the source's files, from its root."""
    masks, copies = _masks(source, paths), _second_copies(source, paths)
    for rows, what in (masks, "masks"), (copies - masks, "files that repeat others one folder up"):
        if rows:
            note(f"{source.name}: passed over {len(rows):,} {what}, such as {source.id(min(rows))}")
    return masks | copies


def _masks(source: FileSource, paths: list[str]) -> set[int]:
    """Files whose paths mark them as something else, and whose pixels are flat.

    Two of three more signs are needed: a word that is seldom a class, names that follow those of
    other images, and other images that are not flat.
    """
    whole_stems = Counter(splitext(path)[0] for path in paths)
    markers = [_markers(path, whole_stems) for path in paths]
    everywhere, by_marker = set.intersection(*markers), defaultdict(list)
    for row, marker in enumerate(markers):
        by_marker[frozenset(marker - everywhere)].append(row)
    plain, masks = by_marker.pop(frozenset(), []), set[int]()
    if not plain or not by_marker:
        return masks
    stems = {_stem(paths[row]) for row in plain}
    for rows in by_marker.values():
        names = (paths[row] for row in rows)
        named_after = (_stem(name) in stems or _before_tail(name) in whole_stems for name in names)
        paired = 2 * sum(named_after) > len(rows)
        surely = any(SURE_WORD.search(marker) for marker in markers[rows[0]] - everywhere)
        signs = paired + surely + (not _are_flat(source, plain))
        if signs >= 2 and _are_flat(source, rows):
            masks.update(rows)
    return masks


def _markers(path: str, stems: Counter[str]) -> set[str]:
    """The words for a mask in a path, or else what sets its name apart from another image's."""
    stem, suffix = splitext(path)
    if named := MASK_WORD.findall(path.lower()):
        return set(named)
    if (start := _before_tail(path)) != stem and start in stems:
        return {stem[len(start) :]}
    return {suffix} if stems[stem] > 1 and suffix.lower() == ".png" else set()


def _before_tail(path: str) -> str:
    """The `cells/1` of `cells/1_roi.png`."""
    return re.sub("[-_. ][A-Za-z]+$", "", splitext(path)[0])


def _stem(path: str) -> str:
    """A file's name, up to any word for a mask that follows."""
    pieces = MASK_WORD.split(splitext(basename(path))[0].lower())[::2]
    return next(filter(None, (re.sub(r"[\W_]", "", piece) for piece in pieces)), "")


def _are_flat(source: FileSource, rows: list[int]) -> bool:
    shares = []
    for row in np.array(rows)[sample(len(rows), LOOKED_AT, 0)]:
        with suppress(UnreadableImage):  # It gets its error when it is used.
            [image] = source.read(np.array([row]), MASK_SIZE, "first")
            counts = np.histogram(image.mean(axis=3), 64)[0]
            shares.append(np.sort(counts)[-MASK_LEVELS:].sum() / counts.sum())
    return bool(shares) and bool(np.median(shares) >= FLAT_SHARE)


def _second_copies(source: FileSource, paths: list[str]) -> set[int]:
    """The files of an archive that was unpacked once more inside itself."""
    row_of, twins = {path: row for row, path in enumerate(paths)}, defaultdict(list)
    for row, parts in enumerate(path.split("/") for path in paths):
        for level in range(len(parts) - 1):
            if (twin := row_of.get("/".join(parts[:level] + parts[level + 1 :]))) is not None:
                twins[tuple(parts[: level + 1])].append((row, twin))
    copies = set[int]()
    for pairs in (np.array(pairs) for pairs in twins.values() if len(pairs) >= LOOKED_AT):
        inner, outer = pairs[sample(len(pairs), LOOKED_AT, 0)].T
        if source.digests(inner) == source.digests(outer):
            copies.update(pairs[:, 0].tolist())
    return copies
