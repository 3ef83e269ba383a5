"""Learned families side by side. Those that differ only in their pooling share the rest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.augmentation import IDENTITY, Augmentation
from hybridnet_cli.features.branches import describe_branches, joined_views
from hybridnet_cli.features.families.base import Branch, Examples, Family, family_of
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array, Parameters, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads, thread_count

SAMPLE_PIXELS = 2_500_000  # Filters have a few hundred numbers; this many patches settle them.
LEAST_SAMPLE = 100


class Member(NamedTuple):
    """A family, and where its views lie in the blend."""

    family: Family
    names: dict[str, str]  # for each of its views, the name in the blend's layout
    spans: list[slice]  # where they lie in a row


@dataclass(frozen=True)
class Blend:
    families: Sequence[Family]

    @classmethod
    def learn(
        cls, branches: Sequence[Branch], images: Dataset, working: Preprocessing, context: Context
    ) -> Self:
        """Learn without labels, from a seeded sample of the images."""
        keys = [branch.family.before_pooling(branch) for branch in branches]
        size = max(LEAST_SAMPLE, SAMPLE_PIXELS // prod(working.size))
        pixels = cache(lambda: images[sample(len(images), size, context.seed)].load_all(working))

        def learn(key: Branch) -> Family:
            branch = branches[keys.index(key)]
            if key.family.reads_originals:
                examples = Examples(Pixels(images, working).source(branch))
            else:
                examples = Examples(branch.prepare(pixels()))
            return branch.family.learn(branch, examples, context)

        # Many families each learn on one thread. A few learn in turn, each on all the threads.
        quick = [key for key in dict.fromkeys(keys) if not key.family.reads_originals]
        learned: dict[Branch, Family] = {}
        if len(quick) > thread_count() / 2:
            pixels()
            learned.update(zip(quick, in_threads(learn, quick), strict=True))
        for key in keys:
            learned[key] = learned.get(key) or learn(key)
        return cls([replace(learned[key], branch=b) for key, b in zip(keys, branches, strict=True)])

    @cached_property
    def layout(self) -> Layout:
        return joined_views([(family.branch, family.views) for family in self.families])

    @cached_property
    def members(self) -> list[Member]:
        members, placed = [], iter(self.layout.placed_views)
        for family in self.families:
            views = {view.name: next(placed) for view in family.views}
            names = {name: view.name for name, (view, _) in views.items()}
            members.append(Member(family, names, [span for _, span in views.values()]))
        return members

    @cached_property
    def sharing(self) -> list[list[Member]]:
        """The members, in sets that share their responses."""
        sets = defaultdict(list)
        for member in self.members:
            sets[member.family.before_pooling(member.family.branch)].append(member)
        return list(sets.values())

    def transform(self, pixels: Pixels, out: Array, copies: Sequence[Augmentation]) -> None:
        """Write the features of N images' copies to `out`, N × (copies · D)."""
        table = out.reshape(len(out), len(copies), -1)
        for members in self.sharing:
            first = members[0].family
            images = pixels.source(first.branch)
            for batch in batches(len(images), first.batch_size):
                _write_views(members, images[batch], copies, table[batch])

    def parameters(self) -> Parameters:
        settings = describe_branches([family.branch for family in self.families])
        arrays: dict[str, Array] = {}
        entries = settings.get("branches", [settings])
        firsts = {id(members[0].family) for members in self.sharing}
        for (family, names, _), entry in zip(self.members, entries, strict=True):
            entry |= family.notes
            if family.pretrained and id(family) not in firsts:
                continue  # Only the first of those that share a backbone runs it.
            for key, array in family.arrays.items():
                view, slash, rest = key.partition("/")
                assert view in names or family.stands_alone, f"{key} must start with a view's name"
                arrays[names.get(view, view) + slash + rest] = array
        return Parameters(settings, arrays)

    @classmethod
    def restore(cls, stored: Parameters, working: Preprocessing) -> Self:
        families = []
        for entry in stored.settings.get("branches") or [stored.settings | {"contrast": "none"}]:
            family = family_of(entry["net"])
            shape = working.channels, entry["size"][0], entry["size"][1]
            optional = {key: entry[key] for key in ("weight", "zoom", "average") if key in entry}
            settings = family.settings_class.pick(entry)
            branch = Branch(entry["net"], settings, shape, entry["contrast"], **optional)
            families.append(family(branch, stored.arrays, {k: entry[k] for k in family.note_names}))
        return cls([_with_own_arrays(member) for member in cls(families).members])


def inputs_for(members: Sequence[Member], copies: Sequence[Augmentation]) -> list[Augmentation]:
    """The copies that must be computed for these members: some of them ignore some copies."""
    return sorted({member.family.input_for(copy) for member in members for copy in copies})


def _write_views(
    members: Sequence[Member], images: Any, copies: Sequence[Augmentation], table: Array
) -> None:
    """Fill images × copies × D for branches that share their responses."""
    first, inputs = members[0].family, inputs_for(members, copies)
    for source, prepared in zip(inputs, first.branch.prepare_each(images, inputs), strict=True):
        respond = cache(lambda symmetry, prepared=prepared: first.respond(symmetry(prepared)))
        for family, _, spans in members:
            places = [n for n, copy in enumerate(copies) if family.input_for(copy) == source]
            if places and len(copies) == len(family.branch.symmetries) == 1:
                family.pool(respond(IDENTITY), table[:, 0], spans)
            elif places:
                responses = map(respond, family.branch.symmetries)
                poolings = (pooled(family, r, len(table), table.dtype) for r in responses)
                columns = slice(spans[0].start, spans[-1].stop)
                table[:, places, columns] = reduce(np.add, poolings)[:, None]


def pooled(family: Family, responses: Any, count: int, dtype: Any) -> Array:
    """A family's views of `count` images, side by side."""
    layout = Layout(tuple(family.views))
    family.pool(responses, rows := np.empty((count, layout.size), dtype), layout.spans)
    return rows


def _with_own_arrays(member: Member) -> Family:
    """Keep only this family's arrays of a file's, under its name view names."""
    family = member.family
    if family.stands_alone:
        return family
    arrays = {
        name + key.removeprefix(stored): array
        for name, stored in member.names.items()
        for key, array in family.arrays.items()
        if key.startswith(f"{stored}/")
    }
    return replace(family, arrays=arrays)
