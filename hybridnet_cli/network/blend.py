"""One or more networks side by side, each a *branch* with its own size, contrast and pooling."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self, TypeAlias

import numpy as np

from hybridnet_cli.arrays import Array, Layout, Parameters, batches
from hybridnet_cli.contrast import CONTRASTS
from hybridnet_cli.kernels.convolve import taps_of
from hybridnet_cli.kernels.vectors import LANES
from hybridnet_cli.network.filters import Bank
from hybridnet_cli.network.hybrid import Network, maps_of
from hybridnet_cli.network.patches import PatchNetwork
from hybridnet_cli.network.pooling import Pooling
from hybridnet_cli.network.resampling import resampled
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.network import Branch, NetworkSettings

AnyNetwork: TypeAlias = Network | PatchNetwork


def _kind(branch: Branch) -> type[AnyNetwork]:
    return PatchNetwork if branch.network.net == "patches" else Network


def _front(branch: Branch) -> Branch:
    """A branch but for its pooling. Branches with one front share their filters and codes."""
    return replace(branch, network=replace(branch.network, block=(1, 1), overlap=0, pyramid=()))


def prepared(images: Array, branch: Branch) -> Array:
    return CONTRASTS[branch.contrast](resampled(images, branch.size))


def layout_of(branches: Sequence[Branch]) -> Layout:
    """A view whose name is taken gets a number: pca, tensor, pca2."""
    views, seen = [], Counter[str]()
    for branch in branches:
        for view in _kind(branch).views_of(branch.network, branch.size):
            seen[view.name] += 1
            number = seen[view.name]
            views.append(replace(view, name=f"{view.name}{number if number > 1 else ''}"))
    largest = max(_kind(branch).largest_count(branch.network) for branch in branches)
    return Layout(tuple(views), np.min_scalar_type(largest).name)


@dataclass(frozen=True)
class Blend:
    branches: Sequence[Branch]
    networks: Sequence[AnyNetwork]

    @classmethod
    def learn(cls, images: Array, branches: Sequence[Branch], seed: int) -> Self:
        """From float32 images N×C×H×W."""
        fronts: dict[Branch, AnyNetwork] = {}
        for branch in branches:
            if _front(branch) not in fronts:
                own = prepared(images, branch)
                fronts[_front(branch)] = _kind(branch).learn(own, branch.network, seed)
        return cls(branches, [replace(fronts[_front(b)], settings=b.network) for b in branches])

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.branches)

    @cached_property
    def groups(self) -> dict[Branch, list[tuple[Any, list[slice]]]]:
        """By front, the networks and where in a row each of their views lies."""
        groups, spans = defaultdict(list), iter(self.layout.spans)
        for branch, network in zip(self.branches, self.networks, strict=True):
            groups[_front(branch)].append((network, list(islice(spans, len(network.banks)))))
        return groups

    def transform(self, images: Array, out: Array) -> None:
        """Write the counts of float32 images N×C×H×W to `out`, N×D."""
        for front, members in self.groups.items():
            own = prepared(images, front)
            for batch in batches(len(images), LANES):
                for view, response in enumerate(members[0][0].respond(own[batch])):
                    for network, spans in members:
                        network.pool(response, out[batch], spans[view].start)

    @cached_property
    def _views(self) -> dict[str, tuple[Branch, list[Bank]]]:
        own = zip(self.branches, self.networks, strict=True)
        found = [(branch, layers) for branch, network in own for layers in network.banks.values()]
        return dict(zip((view.name for view in self.layout.views), found, strict=True))

    @property
    def banks(self) -> dict[str, list[Bank]]:
        """By view, then layer."""
        return {view: layers for view, (_, layers) in self._views.items()}

    def first_maps(self, image: Array) -> dict[str, Array]:
        """By view, the first layer's responses L×1×H×W to an image 1×C×H×W."""
        return {
            view: maps_of(prepared(image, branch), [taps_of(*layers[0], separate=False)])
            for view, (branch, layers) in self._views.items()
        }

    def coverage(self, view: str, size: Size) -> Array:
        """cells × H × W: where each cell of a view lies at this size. Each sums to 1."""
        branch = self._views[view][0]
        shares = Pooling.over(branch.size, branch.network).shares(branch.size)
        shares = resampled(shares.reshape(-1, 1, *branch.size), size)[:, 0]
        return shares / shares.sum(axis=(1, 2), keepdims=True).clip(1e-20)

    def parameters(self) -> Parameters:
        arrays = {
            f"{view}/layer{layer}/{name}": array
            for view, layers in self.banks.items()
            for layer, bank in enumerate(layers, 1)
            for name, array in bank._asdict().items()
        }
        return Parameters(described(self.branches), arrays)

    @classmethod
    def restore(cls, stored: Parameters) -> Self:
        branches = [
            Branch(tuple(each["size"]), each["contrast"], NetworkSettings.pick(each))
            for each in stored.settings["branches"]
        ]
        names = (view.name for view in layout_of(branches).views)

        def layers(name: str) -> list[Bank]:
            count = sum(key.startswith(f"{name}/") for key in stored.arrays) // len(Bank._fields)
            return [
                Bank(*(stored.arrays[f"{name}/layer{n + 1}/{part}"] for part in Bank._fields))
                for n in range(count)
            ]

        networks = [
            _kind(b)(b.network, b.size, {view: layers(next(names)) for view in b.network.views})
            for b in branches
        ]
        return cls(branches, networks)


def described(branches: Sequence[Branch]) -> dict[str, Any]:
    listed = [{"size": b.size, "contrast": b.contrast} | asdict(b.network) for b in branches]
    [net, *others] = {branch.network.net for branch in branches}
    return {"net": "blend" if others else net, "branches": listed}
