"""These functions turn settings into branches, and branches into the layout of their features."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.augmentation import SYMMETRIES
from hybridnet_cli.features.families.backbone.family import backbone_views
from hybridnet_cli.features.families.base import Branch, Family, Shape, family_of
from hybridnet_cli.features.views import Layout, View
from hybridnet_cli.settings.families import ENCODERS, FAMILIES
from hybridnet_cli.settings.fields import (
    POSITIVE,
    TEXT,
    Parser,
    Settings,
    Size,
    choice,
    integer,
    parse,
    same_setting,
    setting,
)
from hybridnet_cli.settings.images import ImageSettings
from hybridnet_cli.settings.network import FeatureOptions, branch_pairs

# Where the views are not weighed, each model of --pretrained adds only its first so many.
BACKBONE_VIEWS = 2


@dataclass(frozen=True)
class CommonSettings(Settings):
    """The settings that --branch takes for any family."""

    net: str = setting(TEXT, "The family.", "hybrid")
    size: Size | None = same_setting(ImageSettings, "size")
    contrast: str | None = same_setting(ImageSettings, "contrast")
    weight: float = setting(POSITIVE, "A factor for the branch's normalised views.", 1)
    zoom: float = setting(integer(1, 16), "With 2, it sees the central half of each side.", 1)
    average: str = setting(
        choice(*SYMMETRIES), "Add up the views of the mirror image, or of all eight turns.", "none"
    )


def branches_for(shape: Shape, options: FeatureOptions) -> list[Branch]:
    """Return the branches that the options ask for, over working images of shape C×H×W."""
    flags = dict(options.network)
    branch_texts = options.blend.branch or [""]  # Without --branch, the flags describe one branch.
    settings_by_branch = [_parse_branch(text, flags) for text in branch_texts]
    for name in options.blend.pretrained:
        settings_by_branch += backbone_views(name)[:BACKBONE_VIEWS]

    branches = []
    for settings in settings_by_branch:
        branches += configure_branches(shape, flags | settings)
    return list(dict.fromkeys(branches))


def configure_branches(shape: Shape, settings: Mapping[str, Any]) -> list[Branch]:
    """Return the branch with these settings, followed by any further ones that they ask for.

    For instance, `atoms` adds a patch view to a network.
    """
    common = CommonSettings.pick(settings)
    family = family_of(common.net)
    parsers = _parsers(family)
    options = {
        name: parse(name, parsers[name], value)
        for name, value in settings.items()
        if name in parsers
    }

    height, width = common.size or shape[1:]
    branch = Branch(
        net=common.net,
        settings=None,
        shape=(shape[0], height, width),
        contrast=common.contrast or "none",
        weight=common.weight,
        zoom=common.zoom,
        average=common.average,
    )
    return family.configure(branch, options)


def _parse_branch(text: str, flags: Mapping[str, Any]) -> dict[str, str]:
    """Return the settings in the text of a --branch, and refuse any that its family lacks."""
    settings = branch_pairs(text)
    net = CommonSettings.pick({**flags, **settings}).net
    branch_nets = [name for name in FAMILIES if name not in ENCODERS]
    parse("net", choice(*branch_nets), net)

    parsers = _parsers(family_of(net))
    for name in settings:
        if name not in parsers:
            raise SettingsError(
                f"--branch {text}: a branch takes {', '.join(parsers)}, not {name!r}"
            )
    return settings


def _parsers(family: type[Family]) -> dict[str, Parser]:
    """Return the parser of each setting that --branch takes for this family."""
    parsers = {}
    for settings_class in [*family.ignored_settings, family.settings_class, CommonSettings]:
        for field in fields(settings_class):
            parsers[field.name] = field.metadata["parser"]
    return parsers


def branch_text(branch: Branch) -> str:
    """Write a branch as --branch takes it, without the settings that are at their defaults."""
    defaults = asdict(branch.family.settings_class())
    defaults["contrast"] = "none"
    defaults["net"] = None  # The family is always named.
    if branch.family.reads_originals:  # It takes no size.
        defaults["size"] = branch.size

    parsers = _parsers(branch.family)
    settings = {"net": branch.net} | branch.describe() | asdict(branch.settings)
    changed = {name: value for name, value in settings.items() if value != defaults.get(name)}
    return ":".join(f"{name}={parsers[name].show(value)}" for name, value in changed.items())


def describe_branches(branches: Sequence[Branch]) -> dict[str, Any]:
    """Return branches as a file keeps them. A family that stands alone has no list of branches."""
    if not branches:
        return {}
    first = branches[0]
    if first.family.stands_alone:
        return {"net": first.net}
    is_one_net = all(branch.net == first.net for branch in branches)
    return {
        "net": first.net if is_one_net else "blend",
        "branches": [branch.describe() for branch in branches],
    }


def layout_of(branches: Sequence[Branch]) -> Layout:
    """Return the layout of the features that these branches will give."""
    return join_views([(branch, branch.family.views_of(branch)) for branch in branches])


def join_views(branches_with_views: Sequence[tuple[Branch, list[View]]]) -> Layout:
    """Lay out the views of each branch in turn, with that branch's weight.

    A view whose name is taken gets a number, as in pca, tensor, pca2.
    """
    joined = []
    name_counts = Counter[str]()
    for branch, views in branches_with_views:
        for view in views:
            name_counts[view.name] += 1
            number = name_counts[view.name]
            name = view.name if number == 1 else f"{view.name}{number}"

            # The counts of the symmetries are added up, and may then need a wider type.
            max_count = view.largest * len(branch.symmetries)
            dtype = np.min_scalar_type(max_count).name if max_count else view.dtype
            joined.append(replace(view, name=name, dtype=dtype, weight=view.weight * branch.weight))
    return Layout(tuple(joined))
