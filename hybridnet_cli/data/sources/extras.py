"""This module finds image files that are not examples: masks, thumbnails, figures and copies."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from math import prod
from os.path import basename, splitext

import numpy as np

from hybridnet_cli.data.channel_names import UNIQUE_ENDING
from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.naming import MASK_WORD
from hybridnet_cli.data.originals import FULL_SIZE
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import sample

# This many files of each kind are read. More would make the verdict safer, and opening slower.
SAMPLE_SIZE = 8
SAMPLE_IMAGE_SIZE = 128, 128
# Unlike `label` and `target`, these words for a mask are seldom part of a class's name.
STRONG_MASK_WORD = re.compile("mask|truth|gt|seg|anno|trimap")
# An image is flat if at least MIN_FLAT_FRACTION of its pixels fall in the FLAT_BINS fullest bins
# of its histogram. A looser test finds more masks with soft edges, and takes more plain
# photographs for masks.
HISTOGRAM_BINS = 64
FLAT_BINS = 6
MIN_FLAT_FRACTION = 0.97
THUMBNAIL_WORD = re.compile(r"(?<![a-z])(thumb(nail)?|preview)s?", re.IGNORECASE)
FIGURE_MARK = b"Software\0Matplotlib"  # in the header of a PNG
MAX_THUMBNAIL_AREA = 0.5  # as a share of its image's


def find_extras(source: FileSource, paths: list[str]) -> set[int]:
    """Return the indices of the files to pass over, and tell the user about them.

    `paths` are those of the source's files, relative to its root.
    """
    masks = _find_masks(source, paths)
    copies = _find_second_copies(source, paths) - masks
    thumbnails = _find_thumbnails(source, paths) - masks - copies
    figures = _find_figures(source, paths)
    _note_passed_over(source, figures, "figures")
    _note_passed_over(source, masks, "masks")
    _note_passed_over(source, thumbnails, "thumbnails")
    _note_passed_over(source, copies, "copies of files that are one folder further up")
    return masks | thumbnails | figures | copies


def _note_passed_over(source: FileSource, indices: set[int], description: str) -> None:
    if indices:
        example = source.id(min(indices))
        note(f"{source.name}: passed over {len(indices):,} {description}, such as {example}")


def _find_masks(source: FileSource, paths: list[str]) -> set[int]:
    """Find the segmentation masks: files with a marker in their path, and only a few gray levels.

    Two of these must also hold: the marker is seldom a class's name; most such files are named
    after another image; the unmarked images have many gray levels.
    """
    stem_counts = Counter(splitext(path)[0] for path in paths)
    markers_by_file = [_markers(path, stem_counts) for path in paths]
    common_markers = set.intersection(*markers_by_file)
    files_by_markers = defaultdict(list)
    for index, markers in enumerate(markers_by_file):
        files_by_markers[frozenset(markers - common_markers)].append(index)

    unmarked = files_by_markers.pop(frozenset(), [])
    if not unmarked or not files_by_markers:
        return set()
    unmarked_names = {_bare_name(paths[index]) for index in unmarked}

    def is_named_after_an_image(path: str) -> bool:
        return _bare_name(path) in unmarked_names or _without_last_word(path) in stem_counts

    masks: set[int] = set()
    for distinctive_markers, indices in files_by_markers.items():
        paired = [index for index in indices if is_named_after_an_image(paths[index])]
        signs = [
            any(STRONG_MASK_WORD.search(marker) for marker in distinctive_markers),
            len(paired) > len(indices) / 2,
            not _are_flat(source, unmarked),
        ]
        if signs.count(True) >= 2 and _are_flat(source, indices):
            masks.update(indices)
    return masks


def _markers(path: str, stem_counts: Counter[str]) -> set[str]:
    """Return the words for a mask in a path, or else what sets it apart from another image's."""
    mask_words = MASK_WORD.findall(path.lower())
    if mask_words:
        return set(mask_words)

    stem, suffix = splitext(path)
    shorter_stem = _without_last_word(path)
    if shorter_stem != stem and shorter_stem in stem_counts:  # `1_roi.png` beside `1.png`
        return {stem.removeprefix(shorter_stem)}
    if stem_counts[stem] > 1 and suffix.lower() == ".png":  # `1.png` beside `1.jpg`
        return {suffix}
    return set()


def _without_last_word(path: str) -> str:
    """Return the `cells/1` of `cells/1_roi.png`."""
    return re.sub("[-_. ][A-Za-z]+$", "", splitext(path)[0])


def _bare_name(path: str) -> str:
    """Return the letters and digits of a file's name, up to any word for a mask that follows."""
    stem = splitext(basename(path))[0].lower()
    for piece in MASK_WORD.split(stem)[::2]:  # The pieces between these are the words themselves.
        name = re.sub(r"[\W_]", "", piece)
        if name:
            return name
    return ""


def _are_flat(source: FileSource, indices: list[int]) -> bool:
    """Return whether a typical one of these images has only a few gray levels."""
    flat_fractions = []
    for index in np.array(indices)[sample(len(indices), SAMPLE_SIZE, 0)]:
        with suppress(UnreadableImage):  # It gets its error when it is used.
            [image] = source.read(np.array([index]), SAMPLE_IMAGE_SIZE, "first")
            counts, _ = np.histogram(image.mean(axis=3), HISTOGRAM_BINS)
            flat_fractions.append(np.sort(counts)[-FLAT_BINS:].sum() / counts.sum())
    if not flat_fractions:
        return False
    return bool(np.median(flat_fractions) >= MIN_FLAT_FRACTION)


def _find_thumbnails(source: FileSource, paths: list[str]) -> set[int]:
    """Find the files that are called thumbnails, are named after other images, and are smaller."""
    marked = [index for index, path in enumerate(paths) if THUMBNAIL_WORD.search(path)]
    if not marked:
        return set()
    unmarked = np.delete(np.arange(len(paths)), marked)
    originals = {_without_thumbnail_word(paths[index]): index for index in unmarked}
    pairs = [
        (index, originals[name])
        for index in marked
        if (name := _without_thumbnail_word(paths[index])) in originals
    ]

    area_ratios = []
    for position in sample(len(pairs), SAMPLE_SIZE, 0):
        with suppress(UnreadableImage):  # It gets its error when it is used.
            small, large = source.read(np.array(pairs[position]), FULL_SIZE, "first")
            area_ratios.append(prod(small.shape[1:3]) / prod(large.shape[1:3]))
    if not area_ratios or np.median(area_ratios) > MAX_THUMBNAIL_AREA:
        return set()
    return {index for index, _ in pairs}


def _without_thumbnail_word(path: str) -> str:
    """Return the letters and digits of a file's name, as they would be for its full image."""
    stem = UNIQUE_ENDING.sub("", splitext(basename(path))[0])
    return re.sub(r"[\W_]", "", THUMBNAIL_WORD.sub("", stem))


def _find_figures(source: FileSource, paths: list[str]) -> set[int]:
    """Find the few figures that `plot` has saved beside the folders of images."""
    outside = [index for index, path in enumerate(paths) if "/" not in path]
    if 2 * len(outside) > len(paths):
        return set()
    figures = set()
    for index in outside:
        with suppress(UnreadableImage):  # It gets its error when it is used.
            if FIGURE_MARK in source.read_bytes(index)[:200]:
                figures.add(index)
    return figures


def _find_second_copies(source: FileSource, paths: list[str]) -> set[int]:
    """Find the files of an archive that was unpacked once more inside itself."""
    # Pair each file with any file that has the same path but for one folder.
    index_of = {path: index for index, path in enumerate(paths)}
    pairs_by_folder = defaultdict(list)
    for index, path in enumerate(paths):
        parts = path.split("/")
        for level in range(len(parts) - 1):
            shorter_path = "/".join(parts[:level] + parts[level + 1 :])
            if shorter_path in index_of:
                folder = tuple(parts[: level + 1])
                pairs_by_folder[folder].append((index, index_of[shorter_path]))

    copies: set[int] = set()
    for pairs in pairs_by_folder.values():
        if len(pairs) < SAMPLE_SIZE:
            continue
        inner, outer = np.array(pairs).T
        sampled = sample(len(pairs), SAMPLE_SIZE, 0)
        if source.digests(inner[sampled]) == source.digests(outer[sampled]):
            copies.update(inner.tolist())
    return copies
