"""This module finds the image that a table's cell names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from urllib.parse import unquote

from hybridnet_cli.data.channel_names import names_without_channel
from hybridnet_cli.data.naming import is_image
from hybridnet_cli.data.tables.group_tables import GroupNames

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before a file's name.
INTEGER = re.compile(r"0{0,30}([0-9]{1,30}?)(\.0+)?")  # The first group has no leading zeros.
# A URL, or a path on another machine, starts like this.
FOREIGN_PATH = re.compile(r"/|[A-Za-z]:/|[a-z0-9+-]+://|upload/")
RELATIVE_START = re.compile(r"^(\.\.?/)+")
MAX_TAIL_PARTS = 20  # This bounds the work on a cell that has very many slashes.


class ImageNames:
    """An index of images by all the names that a table may use for them.

    An image goes by any tail of its path, with or without its suffix, in any Unicode form. The
    tails of `a/b/1.png` are that path itself, `b/1.png` and `1.png`.
    """

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids

    # Each index is slow to build, and is often not needed.

    @cached_property
    def _exact(self) -> dict[str, list[int]]:
        return self._index_by(_names_of)

    @cached_property
    def _caseless(self) -> dict[str, list[int]]:
        return self._index_by(lambda path: _names_of(path.casefold()))

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        return self._index_by(lambda path: {_loose_form(_stem(path.rpartition("/")[2]))})

    @cached_property
    def _without_channel(self) -> dict[str, list[int]]:
        return self._index_by(_names_without_channel)

    @cached_property
    def groups(self) -> GroupNames:
        """The index of the same images by their groups."""
        return GroupNames(self.ids)

    def _index_by(self, names_of: Callable[[str], set[str]]) -> dict[str, list[int]]:
        indices_by_name = defaultdict(list)
        for index, image_id in enumerate(self.ids):
            for name in names_of(_normalise(image_id)):
                indices_by_name[name].append(index)
        return indices_by_name

    def may_name_image(self, cell: str) -> bool:
        """Return whether a cell names one of these images, or ends as any image's name does."""
        return is_image(cell) or bool(self.find(cell))

    def find_exact(self, cell: str) -> list[int]:
        """Return the indices of the images that have exactly this name."""
        return self._exact.get(_normalise(cell), [])

    def find(self, cell: str) -> list[int]:
        """Return the indices of the images that fit a cell best.

        If no image has the exact name, any letter case or suffix will do, and `1` finds `001.bmp`.
        A URL or another machine's path is matched by its longest tail. An image that has a file for
        each channel goes by the name of any of them, and by the part that they share.
        """
        matches = self._find_in_any_case(cell)
        if matches:
            return matches

        name = _normalise(cell)
        if FOREIGN_PATH.match(name):
            return self._find_foreign(name)
        if INTEGER.fullmatch(name):
            matches = self._find_loosely(name)
        return matches or self._find_in_any_case(_stem(name)) or self.find_by_channel(name)

    def find_by_channel(self, cell: str) -> list[int]:
        """Return the index of the only image that has this name but for a channel, if any."""
        stem = _stem(_normalise(cell)).casefold()
        for shared in stem, *names_without_channel(stem):
            matches = self._without_channel.get(shared, [])
            if len(matches) == 1:
                return matches
        return []

    def _find_foreign(self, name: str) -> list[int]:
        # Label Studio has the file's path in the URL's query. Any other query is dropped.
        url_path = re.split(r"\?(?:d|filepath)=", name)[-1].partition("?")[0]
        url_tails = _tails(_normalise(unquote(url_path)))
        for tail in _tails(name) + url_tails:
            matches = self._find_in_any_case(tail)
            if matches:
                return matches

        file_name = UPLOAD_PREFIX.sub("", url_tails[-1])
        return self._find_in_any_case(file_name) or self._find_loosely(_stem(file_name))

    def _find_in_any_case(self, cell: str) -> list[int]:
        return self.find_exact(cell) or self._caseless.get(_normalise(cell).casefold(), [])

    def _find_loosely(self, stem: str) -> list[int]:
        return self._loose.get(_loose_form(stem), [])


def are_channels_of_one_image(first: str, second: str) -> bool:
    """Return whether two cells name files that differ only in their channel."""
    names = names_without_channel(_stem(first))
    return first != second and any(name in names for name in names_without_channel(_stem(second)))


def _normalise(name: str) -> str:
    path = unicodedata.normalize("NFC", name).replace("\\", "/")
    return RELATIVE_START.sub("", path)


def _names_of(path: str) -> set[str]:
    return {form for tail in _tails(path) for form in (tail, _stem(tail))}


def _names_without_channel(path: str) -> set[str]:
    images = names_without_channel(_stem(path).casefold())
    return {tail for image in images for tail in _tails(image)}


def _tails(path: str) -> list[str]:
    """Return a path and its shorter tails, the longest first."""
    parts = path.split("/")[-MAX_TAIL_PARTS:]
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return tails if tails[0] == path else [path, *tails]


def _stem(name: str) -> str:
    return os.path.splitext(name)[0] if is_image(name) else name


def _loose_form(stem: str) -> str:
    """Return a number without its leading zeros, or a name as an upload would change it."""
    number = INTEGER.fullmatch(stem)
    if number:
        return number[1]
    return re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))
