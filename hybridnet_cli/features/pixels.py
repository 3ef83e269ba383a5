"""Images in memory, at each of the sizes that branches start from."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.images.preprocessing import Preprocessing
from hybridnet_cli.runtime.arrays import Array


class Pixels:
    def __init__(self, load: Callable[[Preprocessing], Array], working: Preprocessing) -> None:
        """`load` gives float32 images N×C×H×W, and is called once for each size."""
        self._load, self.working = cache(load), working

    def source(self, branch: Branch) -> Array:
        """The images that the branch's `prepare` takes."""
        size = branch.size if branch.family.loads_at_own_size else self.working.size
        return self._load(replace(self.working, size=size))

    def selected(self, which: Array | slice) -> "Pixels":
        return Pixels(lambda preprocessing: self._load(preprocessing)[which], self.working)

    def fitted(self, fit: str) -> "Pixels":
        """The same images, brought to their size in another way."""
        return Pixels(self._load, replace(self.working, fit=fit))
