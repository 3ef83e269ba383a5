"""Images in memory, at each of the sizes that branches start from."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import Originals
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.runtime.arrays import Array


class Pixels:
    def __init__(
        self,
        load: Callable[[Preprocessing], Array],
        working: Preprocessing,
        originals: Dataset | None = None,
    ) -> None:
        """`load` gives float32 images N×C×H×W, and is called once for each size.

        `originals` serve the families that read whole images. Those are not kept in memory.
        """
        self._load, self.working, self._originals = cache(load), working, originals

    def source(self, branch: Branch) -> Any:
        """The images that the branch's `prepare` takes: an array, or `Originals`."""
        if branch.family.reads_originals:
            assert self._originals is not None
            return Originals(self._originals, self.working.channels, branch.settings.shrink)
        size = branch.size if branch.family.loads_at_own_size else self.working.size
        return self._load(replace(self.working, size=size))

    def selected(self, which: Array | slice, originals: Dataset | None = None) -> "Pixels":
        """Some of the images. For learning, `originals` may be more than those."""
        if originals is None and self._originals is not None:
            originals = self._originals[which]
        return Pixels(lambda each: self._load(each)[which], self.working, originals)

    def fitted(self, fit: str) -> "Pixels":
        """The same images, brought to their size in another way."""
        return Pixels(self._load, replace(self.working, fit=fit), self._originals)
