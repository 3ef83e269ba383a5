"""The linear SVM head."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, ClassVar, Self

import numpy as np

from hybridnet_cli.features.gram import gram_of_packed
from hybridnet_cli.features.packed import PackedVectors, pack
from hybridnet_cli.features.vectors import Copies, Features, batch_size_for
from hybridnet_cli.features.views import Layout
from hybridnet_cli.kernels.svm import SLAB_COLUMNS, Packed, accumulate, multiply, zero_weights
from hybridnet_cli.kernels.vectors import GROUP_SIZE
from hybridnet_cli.learn.heads.descent import fit_by_descent
from hybridnet_cli.learn.ridge import MAX_GRAM_SIZE, Ridge, fit_ridge
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.arrays import Array, Parameters, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.memory import free_memory
from hybridnet_cli.runtime.threads import in_threads, map_batches, thread_count
from hybridnet_cli.settings.heads import SvmSettings
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.splits import MANY_IMAGES

# More weights than this, which take 4 MiB as float32, are rounded to one byte each.
MAX_FLOAT_WEIGHTS = 2**20
# So many weights are summed at once. For more, the features are read several times.
MAX_SUMMED_WEIGHTS = 2**25
# The memory that each solver needs for one entry of a Gram matrix, with its working copies.
RIDGE_BYTES_PER_ENTRY = 44
HINGE_BYTES_PER_ENTRY = 28


@dataclass(frozen=True)
class Svm:
    """One linear function of the normalised features for each output."""

    name: ClassVar[str] = "svm"
    gives_probabilities: ClassVar[bool] = False
    sums_to_one: ClassVar[bool] = False

    layout: Layout
    raw_weights: Array  # outputs × D: float32 weights, or int8 ones that `scales` multiply
    scales: Array | None  # outputs × views; in older files, outputs × 1
    bias: Array
    fitted_settings: dict[str, Any]  # the C that it was trained with

    @classmethod
    def train(
        cls, features: Copies, targets: Targets, settings: SvmSettings, context: Context
    ) -> tuple[Self, HeldOutScores | None]:
        """Train with the squared hinge loss, or by least squares."""
        output_count = targets.encoded().shape[1]
        # With many vectors, numbers and tags use descent. Classes have "squares" only on request.
        is_too_large = len(features) >= MANY_IMAGES and not targets.task.is_categorical
        if settings.loss == "squares" and not is_too_large:
            packed = _packed(features, output_count, context, RIDGE_BYTES_PER_ENTRY)
            ridge = fit_ridge(gram_of_packed(packed), targets, bool(settings.balance), settings.c)
            dual = ridge.coefficients
            output_groups = _output_groups(dual.shape[1])
            sums = in_threads(lambda outputs: packed.weighted_sums(dual[:, outputs]), output_groups)
            return cls._of_sums(sums, ridge, features.layout), ridge.held_out

        gram_bytes = HINGE_BYTES_PER_ENTRY if len(features) <= MAX_GRAM_SIZE else 0
        packed = _packed(features, output_count, context, gram_bytes)
        output_groups = _output_groups(output_count)
        weights, bias, c, held_out = fit_by_descent(
            features, packed, targets, output_groups, settings
        )
        parts = (weights[classes] for classes in output_groups)
        stored, scales = _joined(parts, output_groups, features.layout)
        return cls(features.layout, stored, scales, bias, {"c": c}), held_out

    @classmethod
    def of_ridge(cls, features: Features, ridge: Ridge) -> Self:
        """Turn a ridge regression's dual coefficients into weights over these features."""
        return cls._of_sums(_weighted_sums(features, ridge.coefficients), ridge, features.layout)

    @classmethod
    def _of_sums(cls, sums: Iterable[Array], ridge: Ridge, layout: Layout) -> Self:
        """Make the head from the weights of each group of outputs."""
        dual = ridge.coefficients
        stored, scales = _joined(sums, _output_groups(dual.shape[1]), layout)
        return cls(layout, stored, scales, ridge.bias.astype(np.float32), {"c": ridge.c})

    @classmethod
    def constant(cls, layout: Layout) -> Self:
        """Make a head with one output that is always 0, for a model that has only one class."""
        weights = np.zeros((1, layout.size), np.float32)
        return cls(layout, weights, None, np.zeros(1, np.float32), {})

    def weights(self, outputs: slice = slice(None)) -> Array:
        """Return the float32 weights, outputs × D, over the normalised features."""
        stored = self.raw_weights[outputs]
        if self.scales is None:
            return stored
        return stored * self.view_scales[outputs].repeat(
            [view.size for view in self.layout.views], 1
        )

    @property
    def view_scales(self) -> Array:
        """The factors for `raw_weights`, as outputs × views."""
        scales = np.float32(1) if self.scales is None else self.scales
        return np.broadcast_to(scales, (len(self.bias), len(self.layout.views)))

    @cached_property
    def _kernel_weights(self) -> list[Array]:
        """The weights as the kernel takes them: transposed, for a few outputs at a time."""
        parts = []
        for outputs in batches(len(self.bias), GROUP_SIZE):
            part = zero_weights(self.layout.size)
            part[:, : outputs.stop - outputs.start] = self.weights(outputs).T
            parts.append(part)
        return parts

    def scores(self, features: Array) -> Array:
        """Return the decision values, N × outputs."""
        out = np.empty((len(self._kernel_weights), len(features), GROUP_SIZE), np.float32)
        for batch in batches(len(features), batch_size_for(self.layout)):
            packed = pack(features[batch], self.layout, SLAB_COLUMNS)
            for weights, products in zip(self._kernel_weights, out, strict=True):
                multiply(packed, np.arange(len(packed.squares)), weights, products[batch])
        return np.hstack(list(out))[:, : len(self.bias)] + self.bias

    def parameters(self) -> Parameters:
        """Return its settings and arrays, as they are saved."""
        arrays = {"weights": self.raw_weights, "bias": self.bias}
        if self.scales is not None:
            arrays["scales"] = self.scales
        return Parameters(self.fitted_settings, arrays)

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self:
        """Rebuild the head from its `parameters`."""
        arrays = stored.arrays
        return cls(layout, arrays["weights"], arrays.get("scales"), arrays["bias"], stored.settings)


def _weighted_sums(features: Features, dual: Array) -> Iterator[Array]:
    """Yield dualᵀ × features for each group of outputs, without holding all the features at once.

    The features are read once for as many groups as fit in `MAX_SUMMED_WEIGHTS`.
    """
    layout = features.layout
    output_groups = _output_groups(dual.shape[1])
    groups_at_once = max(1, MAX_SUMMED_WEIGHTS // (GROUP_SIZE * layout.size))

    def read_packed(indices: Array) -> Packed:
        return pack(features.read(indices), layout, layout.size)

    for chunk in batches(len(output_groups), groups_at_once):
        sums = [(outputs, zero_weights(layout.size)) for outputs in output_groups[chunk]]
        reading = map_batches(read_packed, len(features), batch_size_for(layout), "loading")
        for batch, packed in reading:
            for outputs, total in sums:
                factors = np.zeros((batch.stop - batch.start, GROUP_SIZE), np.float32)
                factors[:, : outputs.stop - outputs.start] = dual[batch, outputs]
                accumulate(packed, np.arange(len(factors)), factors, total)
        yield from (total[:, : outputs.stop - outputs.start].T for outputs, total in sums)


def _joined(
    parts: Iterable[Array], output_groups: list[slice], layout: Layout
) -> tuple[Array, Array | None]:
    """Join the groups' weights. Many are rounded to bytes, with a scale for each output and view.

    A score sums thousands of weights, so their rounding errors all but cancel.
    """
    output_count = output_groups[-1].stop
    if output_count * layout.size <= MAX_FLOAT_WEIGHTS:
        return np.concatenate(list(parts)), None
    stored = np.empty((output_count, layout.size), np.int8)
    scales = np.empty((output_count, len(layout.views)), np.float32)
    for outputs, part in zip(output_groups, map(np.ascontiguousarray, parts), strict=True):
        for view, span in enumerate(layout.spans):
            scales[outputs, view] = abs(part[:, span]).max(axis=1).clip(1e-30) / 127
            stored[outputs, span] = np.rint(part[:, span] / scales[outputs, view, None])
    return stored, scales


def _output_groups(output_count: int) -> list[slice]:
    """Divide the outputs into even groups, each of which the kernels solve at once."""
    group_count = ceil(output_count / GROUP_SIZE)
    return batches(output_count, ceil(output_count / group_count))


def _packed(
    features: Features, output_count: int, context: Context, gram_bytes: int
) -> PackedVectors:
    """Pack the features, leaving memory for the solvers and for any Gram matrix.

    `gram_bytes` is the memory for each entry of that matrix, or 0 if there will be none.
    """
    count = len(features)
    size = features.layout.size
    reserved = 16 * len(_output_groups(output_count)) * GROUP_SIZE * (size + 2 * count)
    if gram_bytes:
        reserved += count * (count * gram_bytes + 8 * SLAB_COLUMNS * thread_count())
    # A Gram matrix is made a slab at a time. With no Gram matrix, one whole slab is quicker.
    slab = SLAB_COLUMNS if gram_bytes else size
    return PackedVectors(features, free_memory(context.memory, reserved), slab)
