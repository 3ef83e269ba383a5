"""A blend is a list of learned branches, whose views lie side by side in the features.

Branches that differ only in their pooling share their arrays, and the work before the pooling.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.augmentation import IDENTITY, Augmentation
from hybridnet_cli.features.branches import describe_branches, join_views
from hybridnet_cli.features.families.base import Branch, Examples, Family, family_of
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array, Parameters, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads, thread_count

# Branches learn from a sample with about this many pixels, and at least this many images. Filters
# have only a few hundred numbers, so more patches would take longer and change little.
SAMPLE_PIXELS = 2_500_000
MIN_SAMPLE_IMAGES = 100


class Member(NamedTuple):
    """A learned branch, and where its views lie in the blend."""

    family: Family
    names: dict[str, str]  # from the family's name for each view to its name in the blend
    spans: list[slice]  # each view's columns in the features


@dataclass(frozen=True)
class Blend:
    """The learned branches of an extractor."""

    families: Sequence[Family]

    @classmethod
    def learn(
        cls,
        branches: Sequence[Branch],
        images: Dataset,
        preprocessing: Preprocessing,
        context: Context,
    ) -> Self:
        """Learn the branches without labels, from a seeded sample of the images."""
        # Branches with the same key share what they learn, so only the first of them is learned.
        keys = [branch.family.before_pooling(branch) for branch in branches]
        sample_size = max(MIN_SAMPLE_IMAGES, SAMPLE_PIXELS // prod(preprocessing.size))

        @cache
        def load_sample() -> Array:
            return images[sample(len(images), sample_size, context.seed)].load_all(preprocessing)

        def learn_first_with(key: Branch) -> Family:
            branch = branches[keys.index(key)]
            if branch.family.reads_originals:
                examples = Examples(Pixels(images, preprocessing).source(branch))
            else:
                examples = Examples(branch.prepare(load_sample()))
            return branch.family.learn(branch, examples, context)

        # If there are enough families to occupy the threads, each learns on one. Otherwise they
        # learn in turn, each on all the threads. Those that read originals always do so.
        quick_keys = [key for key in dict.fromkeys(keys) if not key.family.reads_originals]
        learned: dict[Branch, Family] = {}
        if len(quick_keys) > thread_count() / 2:
            load_sample()  # Otherwise several threads would load it at once.
            learned.update(zip(quick_keys, in_threads(learn_first_with, quick_keys), strict=True))

        families = []
        for key, branch in zip(keys, branches, strict=True):
            if key not in learned:
                learned[key] = learn_first_with(key)
            families.append(replace(learned[key], branch=branch))
        return cls(families)

    @cached_property
    def layout(self) -> Layout:
        """How the views of all the branches lie in one image's features."""
        return join_views([(family.branch, family.views) for family in self.families])

    @cached_property
    def members(self) -> list[Member]:
        """The branches, each with the names and the spans of its views."""
        placed_views = iter(self.layout.placed_views)
        members = []
        for family in self.families:
            names = {}
            spans = []
            for view in family.views:
                view_in_blend, span = next(placed_views)
                names[view.name] = view_in_blend.name
                spans.append(span)
            members.append(Member(family, names, spans))
        return members

    @cached_property
    def members_by_response(self) -> list[list[Member]]:
        """The members, in sets that share their responses."""
        members_by_key = defaultdict(list)
        for member in self.members:
            key = member.family.before_pooling(member.family.branch)
            members_by_key[key].append(member)
        return list(members_by_key.values())

    def transform(self, pixels: Pixels, out: Array, copies: Sequence[Augmentation]) -> None:
        """Write the features of N images' copies to `out`, N × (copies · D)."""
        by_copy = out.reshape(len(out), len(copies), -1)
        for members in self.members_by_response:
            first = members[0].family
            computed_copies = copies_to_compute(members, copies)
            for batch in batches(len(out), first.batch_size):
                prepared_copies = pixels.prepared_copies(first.branch, computed_copies, batch)
                for copy, prepared in zip(computed_copies, prepared_copies, strict=True):
                    _write_views(members, prepared, copy, copies, by_copy[batch])

    def parameters(self) -> Parameters:
        """Return its settings and arrays, as they are saved."""
        settings = describe_branches([family.branch for family in self.families])
        descriptions = settings.get("branches", [settings])
        for family, description in zip(self.families, descriptions, strict=True):
            description.update(family.metadata)

        first_family_ids = {id(members[0].family) for members in self.members_by_response}
        arrays: dict[str, Array] = {}
        for member in self.members:
            # Only the first of the branches that share a backbone runs it.
            if not member.family.pretrained or id(member.family) in first_family_ids:
                arrays |= _arrays_to_store(member)
        return Parameters(settings, arrays)

    @classmethod
    def restore(cls, stored: Parameters, preprocessing: Preprocessing) -> Self:
        """Rebuild a blend from its `parameters`."""
        # A family that stands alone has no list of branches, and the contrast in its settings
        # belongs to the preprocessing.
        descriptions = stored.settings.get("branches") or [stored.settings | {"contrast": "none"}]
        families = []
        for description in descriptions:
            branch = _restore_branch(description, preprocessing.channels)
            metadata = {name: description[name] for name in branch.family.metadata_names}
            families.append(branch.family(branch, stored.arrays, metadata))

        # So far each family has all the arrays. The names of the views tell which are whose.
        members = cls(families).members
        return cls([_with_own_arrays(member) for member in members])


# Computing views.


def copies_to_compute(
    members: Sequence[Member], copies: Sequence[Augmentation]
) -> list[Augmentation]:
    """Return the copies that these members need, as some can use one copy in place of another."""
    return sorted({member.family.input_for(copy) for member in members for copy in copies})


def _write_views(
    members: Sequence[Member],
    prepared: Any,
    computed_copy: Augmentation,
    copies: Sequence[Augmentation],
    out: Array,
) -> None:
    """Write the views of one prepared copy of the images, for each of the `copies` that use it."""

    @cache
    def respond(symmetry: Augmentation) -> Any:
        return members[0].family.respond(symmetry(prepared))

    for family, _, spans in members:
        positions = [
            position
            for position, copy in enumerate(copies)
            if family.input_for(copy) == computed_copy
        ]
        if not positions:
            continue

        symmetries = family.branch.symmetries
        if len(copies) == 1 and len(symmetries) == 1:  # Then it can pool straight into `out`.
            family.pool(respond(IDENTITY), out[:, 0], spans)
            continue

        by_symmetry = (
            pool_views(family, respond(symmetry), len(out), out.dtype) for symmetry in symmetries
        )
        columns = slice(spans[0].start, spans[-1].stop)
        out[:, positions, columns] = reduce(np.add, by_symmetry)[:, None]


def pool_views(family: Family, responses: Any, count: int, dtype: Any) -> Array:
    """Pool a family's responses to `count` images, and return its views side by side."""
    layout = Layout(tuple(family.views))
    features = np.empty((count, layout.size), dtype)
    family.pool(responses, features, layout.spans)
    return features


# Saving and restoring.


def _arrays_to_store(member: Member) -> dict[str, Array]:
    """Return a member's arrays, renamed to start with the blend's names for their views."""
    arrays = {}
    for key, array in member.family.arrays.items():
        view_name, slash, rest = key.partition("/")
        is_of_view = view_name in member.names
        assert is_of_view or member.family.stands_alone, f"{key} must start with a view's name"
        stored_key = member.names[view_name] + slash + rest if is_of_view else key
        arrays[stored_key] = array
    return arrays


def _with_own_arrays(member: Member) -> Family:
    """Return a member's family with only its own of the stored arrays, under its own view names."""
    family = member.family
    if family.stands_alone:
        return family
    arrays = {}
    for view_name, stored_name in member.names.items():
        for key, array in family.arrays.items():
            if key.startswith(f"{stored_name}/"):
                arrays[view_name + key.removeprefix(stored_name)] = array
    return replace(family, arrays=arrays)


def _restore_branch(description: Mapping[str, Any], channels: int) -> Branch:
    """Rebuild a branch from the result of `Branch.describe`."""
    net = description["net"]
    family = family_of(net)
    shape = (channels, description["size"][0], description["size"][1])
    optional = {
        name: description[name] for name in ("weight", "zoom", "average") if name in description
    }
    settings = family.settings_class.pick(description)
    return Branch(net, settings, shape, description["contrast"], **optional)
