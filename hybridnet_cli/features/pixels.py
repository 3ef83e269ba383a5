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

    def map(self, change: Callable[[Array], Array]) -> "Pixels":
        """Other images that are made from these, such as a selection or their copies."""
        return Pixels(lambda preprocessing: change(self._load(preprocessing)), self.working)
