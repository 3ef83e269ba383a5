"""Learned families side by side. Those that differ only in their pooling share the rest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.augmentation import IDENTITY, Augmentation
from hybridnet_cli.features.branches import describe_branches, joined_views
from hybridnet_cli.features.families.base import Branch, Examples, Family, family_of
from hybridnet_cli.features.memo import digests, shared_memo
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array, Parameters, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import in_threads, thread_count


class Member(NamedTuple):
    family: Family
    names: dict[str, str]  # for each of its views, the name in the blend's layout
    spans: list[slice]  # where they lie in a row


class Target(NamedTuple):
    """Where a branch's views of some copies of a batch of images are to be written."""

    family: Family
    copies: Sequence[Augmentation]
    table: Array  # images × copies × columns
    spans: list[slice]  # of the columns, one after another


@dataclass(frozen=True)
class Blend:
    families: Sequence[Family]

    @classmethod
    def learn(cls, branches: Sequence[Branch], pixels: Pixels, context: Context) -> Self:
        """Learn without labels."""
        shared = [branch.family.before_pooling(branch) for branch in branches]
        sources = {key: pixels.source(key) for key in reversed(shared)}

        def learn(key: Branch) -> tuple[Branch, Family]:
            """A small set's final filters are those that the search has learned already."""
            branch = branches[shared.index(key)]
            images = key.prepare(key.family.images_to_learn_from(sources[key], context.seed))
            anew = partial(branch.family.learn, branch, Examples(images), context)
            return key, shared_memo().once((key, digests(images), context.seed), anew)

        # Each quick family gets a thread, where they are enough. The others use all the threads.
        quick = [key for key in sources if not key.family.is_slow()]
        learned = dict(in_threads(learn, quick if len(quick) > thread_count() / 2 else []))
        learned.update(map(learn, [key for key in sources if key not in learned]))
        return cls(
            [replace(learned[key], branch=b) for key, b in zip(shared, branches, strict=True)]
        )

    @cached_property
    def layout(self) -> Layout:
        return joined_views([(family.branch, family.views) for family in self.families])

    @cached_property
    def members(self) -> list[Member]:
        members, placed = [], iter(self.layout.placed_views)
        for family in self.families:
            own = {view.name: next(placed) for view in family.views}
            names = {name: view.name for name, (view, _) in own.items()}
            members.append(Member(family, names, [span for _, span in own.values()]))
        return members

    @cached_property
    def sharing(self) -> list[list[Member]]:
        """The members, in sets that share their responses."""
        sets = defaultdict(list)
        for member in self.members:
            sets[member.family.before_pooling(member.family.branch)].append(member)
        return list(sets.values())

    def transform(
        self, pixels: Pixels, out: Array, copies: Sequence[Augmentation] = (IDENTITY,)
    ) -> None:
        """Write the features of N images' copies to `out`, N × (copies · D)."""
        table = out.reshape(len(out), len(copies), -1)
        for members in self.sharing:
            first = members[0].family
            images = pixels.source(first.branch)
            for batch in batches(len(images), first.batch_size):
                targets = [Target(m.family, copies, table[batch], m.spans) for m in members]
                write_views(targets, images[batch])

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
            family, shape = (
                family_of(entry["net"]),
                (working.channels, entry["size"][0], entry["size"][1]),
            )
            settings = family.settings_class.pick(entry)
            branch = Branch(
                entry["net"], settings, shape, entry["contrast"], entry.get("weight", 1)
            )
            families.append(family(branch, stored.arrays, {k: entry[k] for k in family.note_names}))
        return cls([_with_own_arrays(member) for member in cls(families).members])


def write_views(targets: Sequence[Target], images: Array) -> None:
    """For branches that share their responses, and a batch of images not yet prepared."""
    first = targets[0].family
    inputs = [[target.family.input_for(copy) for copy in target.copies] for target in targets]
    wanted = sorted({copy for own in inputs for copy in own})
    for copy, prepared in zip(wanted, first.branch.prepare_each(images, wanted), strict=True):
        responses = first.respond(prepared)
        for (family, copies, table, spans), own in zip(targets, inputs, strict=True):
            if len(copies) == 1 and copy in own:
                family.pool(responses, table[:, 0], spans)
            elif copy in own:
                start, stop = spans[0].start, spans[-1].stop
                rows = np.empty((len(images), stop - start), table.dtype)
                family.pool(
                    responses, rows, [slice(s.start - start, s.stop - start) for s in spans]
                )
                for place in (place for place, each in enumerate(own) if each == copy):
                    table[:, place, start:stop] = rows


def _with_own_arrays(member: Member) -> Family:
    """Keep only this family's arrays of a file's, under its own view names."""
    family = member.family
    if family.stands_alone:
        return family
    arrays = {
        own + key.removeprefix(stored): array
        for own, stored in member.names.items()
        for key, array in family.arrays.items()
        if key.startswith(f"{stored}/")
    }
    return replace(family, arrays=arrays)
