"""Finding the image that a table's cell names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from hybridnet_cli.data.naming import is_image
from hybridnet_cli.errors import HybridNetError

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before a file's name.
WHOLE = re.compile(r"0{0,30}([0-9]{1,30}?)(\.0+)?")
ELSEWHERE = re.compile(r"/|[A-Za-z]:/|[a-z0-9+-]+://|upload/")  # another machine's path, or a URL


class NamesNoImages(HybridNetError):
    """The table is not about these images."""


class ImageNames:
    """An image goes by any tail of its path, with or without its suffix, in any Unicode form."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._exact = defaultdict[str, list[int]](list)
        self._caseless = defaultdict[str, list[int]](list)
        self._loose = defaultdict[str, list[int]](list)
        for place, name in enumerate(ids):
            for tail in _tails(_plain(name)):
                for form in {tail, _stem(tail)}:
                    self._exact[form].append(place)
                    self._caseless[form.casefold()].append(place)
            self._loose[_loose(_stem(tail))].append(place)

    def exactly(self, cell: str) -> list[int]:
        return self._exact.get(_plain(cell), [])

    def _any_case(self, cell: str) -> list[int]:
        return self.exactly(cell) or self._caseless.get(_plain(cell).casefold(), [])

    def find(self, cell: str) -> list[int]:
        """The images that fit best.

        Failing the exact name, any case or suffix will do, `1` finds `001.bmp`, and an address or
        another machine's path is matched by its longest tail.
        """
        if places := self._any_case(cell):
            return places
        if not ELSEWHERE.match(name := _plain(cell)):
            number = self._loose.get(_loose(name), []) if WHOLE.fullmatch(name) else []
            return number or self._any_case(_stem(name))
        address = re.split(r"\?(?:d|filepath)=", name)[-1].partition("?")[0]
        tails = _tails(_plain(unquote(address)))
        for tail in *_tails(name), *tails:
            if places := self._any_case(tail):
                return places
        uploaded = UPLOAD_PREFIX.sub("", tails[-1])
        return self._any_case(uploaded) or self._loose.get(_loose(_stem(uploaded)), [])


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _tails(path: str) -> list[str]:
    parts = path.split("/")[-20:]
    return [*dict.fromkeys([path, *("/".join(parts[start:]) for start in range(len(parts)))])]


def _stem(name: str) -> str:
    return os.path.splitext(name)[0] if is_image(name) else name


def _loose(stem: str) -> str:
    """A number without its leading zeros, or a name as an upload changes it."""
    if number := WHOLE.fullmatch(stem):
        return number[1]
    return re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))
