"""A microscope may save each channel of an image as a file. This source joins such files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from copy import copy
from typing import TypeAlias

import numpy as np

from hybridnet_cli.data.channel_names import (
    PATTERNS,
    are_channels,
    in_channel_order,
    split_channel,
)
from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.codecs.decoding import FileFormat
from hybridnet_cli.data.dataset import PREVIEW_SIZE
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import FileOpener, open_binary
from hybridnet_cli.data.preprocessing import as_floats
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.base import ImageFile, Source, digest
from hybridnet_cli.data.sources.files import FileSource, folder_name
from hybridnet_cli.data.tables.names import label_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, is_gray
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.fields import Size, show_size

# By the name that an image's files share, the path of each channel's file.
FilesByImage: TypeAlias = dict[str, dict[str, str]]

# More files than this to an image are taken for a numbered series. A higher limit would read more
# multiplexed stains, and could join the cells `c1` to `c30` of a field.
MAX_CHANNELS = 12
# The names of this many files show whether a pattern is worth trying on all of them.
SAMPLE_FILES = 50
# A stain that is shown in one colour leaves a plane at no more than this share of the brightest.
MAX_EMPTY_SHARE = 0.1
# Beside the channels, an export may have a picture of them all.
OVERLAY_WORD = re.compile(r"[-_. ]*(overlay|merged?|composite)", re.IGNORECASE)


class ImageFiles:
    """The images that some files hold. An image with several files goes by its first channel's."""

    def __init__(self, name: str, paths: list[str], request: Request, opener: FileOpener) -> None:
        self._name = name
        self._request = request
        self._opener = opener
        self._channels, files_by_image = self._find_channels(paths)
        # By the path that an image goes by, the name that its files share, and those files.
        self._shared_names: dict[str, str] = {}
        self._files: FilesByImage = {}
        self.image_of = {path: path for path in paths}  # for each file that is not passed over

        for shared_name, files in files_by_image.items():
            first = next(
                files[channel] for channel in (*self._channels, *files) if channel in files
            )
            self._shared_names[first] = shared_name
            self._files[first] = files
            self.image_of |= dict.fromkeys(files.values(), first)
        if self._channels:
            self._pass_over_overlays(files_by_image)
        self.paths = list(dict.fromkeys(self.image_of.values()))

    def place_of(self, path: str) -> str:
        """Return a path with an image's folders, of which one that names a channel is not part."""
        return self._shared_names.get(path, path)

    def source(self, paths: list[str]) -> Source:
        """Open some of the images, by the paths that they go by."""
        if not self._channels:
            return FileSource(self._name, paths, self._request, self._opener)
        channel_paths = [
            self._files.get(path, {}).get(channel, "")
            for path in paths
            for channel in self._channels
        ]
        files = FileSource(
            self._name, list(filter(None, channel_paths)), self._request, self._opener
        )
        is_present = np.array(channel_paths, object) != ""
        members = np.where(is_present, is_present.cumsum() - 1, -1).reshape(len(paths), -1)
        ids = FileSource(self._name, paths, self._request, self._opener)
        return ChannelSource(ids, files, members, self._channels)

    def _find_channels(self, paths: list[str]) -> tuple[tuple[str, ...], FilesByImage]:
        """Return the names of the channels and each image's files, or nothing for whole images."""
        expected = self._request.channel_files
        if expected == () or not self._request.settings.join_channels:
            return (), {}

        groupings = _groupings(paths)
        for files_by_image in groupings:
            channels = _usual_channels(files_by_image, len(paths))
            if expected and any(set(expected) & files.keys() for files in files_by_image.values()):
                return expected, files_by_image
            if not channels or not self._are_single_channels(files_by_image, channels):
                continue
            if expected:
                raise HybridNetError(
                    f"{self._name}: its files are of the channels {', '.join(channels)}, but those "
                    f"of the training images were of {', '.join(expected)}; rename them to match"
                )
            if len(files_by_image) > 1:
                return channels, files_by_image
        return (), {}

    def _are_single_channels(self, files_by_image: FilesByImage, channels: tuple[str, ...]) -> bool:
        """Return whether the first image that can be read has files of one size and one hue."""
        for files in files_by_image.values():
            if files.keys() != set(channels):
                continue
            source = FileSource(self._name, list(files.values()), self._request, self._opener)
            try:
                planes = list(source.read(np.arange(len(files)), PREVIEW_SIZE, "first"))
            except UnreadableImage:
                continue
            sizes = {plane.shape[1:3] for plane in planes}
            return len(sizes) == 1 and all(map(_has_one_hue, planes))
        return False

    def _pass_over_overlays(self, files_by_image: FilesByImage) -> None:
        overlays = [
            path
            for path, image in self.image_of.items()
            if image not in self._files
            and OVERLAY_WORD.sub("", os.path.splitext(path)[0]) in files_by_image
        ]
        for path in overlays:
            del self.image_of[path]
        if overlays:
            note(
                f"{self._name}: passed over {len(overlays):,} pictures of all the channels "
                f"together, such as {overlays[0]}"
            )


def open_files(name: str, paths: list[str], request: Request) -> Source:
    """Open files that were listed one by one. Each takes the name of its folder as its label."""
    images = ImageFiles(name, paths, request, open_binary)
    # A file that is listed twice gets two rows.
    listed = [path for path in paths if images.image_of.get(path) == path]
    source = images.source(listed)
    source.labels = label_array(folder_name(images.place_of(path)) for path in listed)
    return source


def _groupings(paths: list[str]) -> Iterator[FilesByImage]:
    """Yield the files by image and channel, for each pattern that fits most of their names."""
    stems = {path: os.path.splitext(path)[0] for path in paths}
    sampled = [stems[paths[index]] for index in sample(len(paths), SAMPLE_FILES, 0)]
    for pattern in PATTERNS:
        fitting = [parts for stem in sampled if (parts := split_channel(stem, pattern))]
        if 2 * len(fitting) <= len(sampled):
            continue
        channels = {parts.channel for parts in fitting if not OVERLAY_WORD.fullmatch(parts.channel)}
        if not are_channels(channels, pattern):
            continue

        files_by_image: FilesByImage = defaultdict(dict)
        is_unique = True
        for path, stem in stems.items():
            parts = split_channel(stem, pattern)
            if parts and not OVERLAY_WORD.fullmatch(parts.channel):
                is_unique &= files_by_image[parts.image].setdefault(parts.channel, path) == path
        if is_unique:
            yield files_by_image


def _usual_channels(files_by_image: FilesByImage, file_count: int) -> tuple[str, ...]:
    """Return the channels of the images that hold most of the files, if those all have the same."""
    counts = Counter(frozenset(files) for files in files_by_image.values())
    for channels, image_count in counts.items():
        if 1 < len(channels) <= MAX_CHANNELS and 2 * image_count * len(channels) > file_count:
            return in_channel_order(channels)
    return ()


def _has_one_hue(image: Array) -> bool:
    """Return whether an image 1×H×W×C is gray, or is a stain that is shown in a pure colour."""
    if is_gray(image):
        return True
    means = as_floats(image).mean(axis=(0, 1, 2))
    return len(means) == 3 and means.min() <= MAX_EMPTY_SHARE * means.max()


class ChannelSource(Source):
    """A source whose images each have a file for every channel."""

    has_file_names = True

    def __init__(
        self, ids: FileSource, files: FileSource, members: Array, channels: tuple[str, ...]
    ) -> None:
        """`members` is images × channels, of indices into `files`, or −1 for a missing file."""
        self.name = ids.name
        self.labels = ids.labels
        self.columns = ids.columns
        self.channel_files = channels
        self._ids = [ids.id(index) for index in range(len(members))]
        self._files = files
        self._members = members

    def id(self, index: int) -> str:
        return self._ids[index]

    def read(self, indices: Array, size: Size, plane: str) -> Iterator[Array]:
        for index in indices:
            planes = [
                stack.max(axis=3, keepdims=True)  # A stain may be shown in any colour.
                for stack in self._files.read(self._files_of(index), size, plane)
            ]
            sizes = {show_size(plane.shape[1:3]) for plane in planes}
            if len(sizes) > 1:
                listed = " and ".join(sorted(sizes))
                raise UnreadableImage(self.id(index), f"its channels differ in size: {listed}")
            if len({plane.dtype for plane in planes}) > 1:
                planes = list(map(as_floats, planes))
            yield np.concatenate(planes, axis=3)

    def digests(self, indices: Array) -> list[bytes]:
        return [digest(b"".join(self._files.digests(self._files_of(index)))) for index in indices]

    def file_format(self, index: int) -> FileFormat:
        return self._files.file_format(self._files_of(index)[0])

    def files(self, index: int) -> list[ImageFile]:
        members = self._members[index]
        return [file for member in members[members >= 0] for file in self._files.files(member)]

    def detached(self, indices: Array) -> "ChannelSource":
        subset = copy(self)
        members = np.concatenate([self._files_of(index) for index in indices])
        subset.labels = self.labels[indices]
        subset.columns = Columns()
        subset._ids = [self._ids[index] for index in indices]
        subset._files = self._files.detached(members)
        subset._members = np.arange(len(members)).reshape(len(indices), -1)
        return subset

    def _files_of(self, index: int) -> Array:
        members = self._members[index]
        missing = [self.channel_files[channel] for channel in np.flatnonzero(members < 0)]
        if missing:
            raise UnreadableImage(
                self.id(index),
                f"it has no file for channel {' or '.join(missing)}; give every channel's file, or "
                "--no-join-channels if each file is an image of its own",
            )
        return members
