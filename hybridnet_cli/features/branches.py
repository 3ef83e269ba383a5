"""From settings to the branches of an extractor, and from branches to the layout of its rows."""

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

BACKBONE_VIEWS = 2  # what each model of --pretrained adds to a network that is given


@dataclass(frozen=True)
class CommonSettings(Settings):
    """What --branch takes for any family."""

    net: str = setting(TEXT, "The family.", "hybrid")
    size: Size | None = same_setting(ImageSettings, "size")
    contrast: str | None = same_setting(ImageSettings, "contrast")
    weight: float = setting(POSITIVE, "A factor for the branch's normalised views.", 1)
    zoom: float = setting(integer(1, 16), "With 2, it sees the central half of each side.", 1)
    average: str = setting(
        choice(*SYMMETRIES), "Add up the views of the mirror image, or of all eight turns.", "none"
    )


def branches_for(shape: Shape, options: FeatureOptions) -> list[Branch]:
    """The branches that the settings ask for, over working images of shape C×H×W."""
    flags = dict(options.network)
    views = [_parsed(text, flags) for text in options.blend.branch or [""]]
    for name in options.blend.pretrained:
        views += backbone_views(name)[:BACKBONE_VIEWS]
    branches = [branch for view in views for branch in configured(shape, flags | view)]
    return list(dict.fromkeys(branches))


def configured(shape: Shape, settings: Mapping[str, Any]) -> list[Branch]:
    """The branch with these settings, and then any that they add, as `atoms` adds a patch view."""
    common = CommonSettings.pick(settings)
    family, size = family_of(common.net), common.size or shape[1:]
    parsers = _parsers(family)
    checked = {k: parse(k, parsers[k], value) for k, value in settings.items() if k in parsers}
    options = common.contrast or "none", common.weight, common.zoom, common.average
    return family.configure(Branch(common.net, None, (shape[0], *size), *options), checked)


def _parsed(text: str, flags: Mapping[str, Any]) -> dict[str, str]:
    """The settings in the text of a --branch, which must be those of its family."""
    pairs = branch_pairs(text)
    net = CommonSettings.pick({**flags, **pairs}).net
    parse("net", choice(*(name for name in FAMILIES if name not in ENCODERS)), net)
    known = _parsers(family_of(net))
    if unknown := [name for name in pairs if name not in known]:
        raise SettingsError(
            f"--branch {text}: a branch takes {', '.join(known)}, not {unknown[0]!r}"
        )
    return pairs


def _parsers(family: type[Family]) -> dict[str, Parser]:
    groups = *family.ignored_settings, family.settings_class, CommonSettings
    return {field.name: field.metadata["parser"] for group in groups for field in fields(group)}


def branch_text(branch: Branch) -> str:
    """As --branch takes it, without the settings that are at their defaults."""
    parsers, usual = _parsers(branch.family), asdict(branch.family.settings_class())
    settings = {"net": branch.net} | branch.describe() | asdict(branch.settings)
    usual |= {"contrast": "none", "net": None}
    if branch.family.reads_originals:
        usual["size"] = branch.size
    changed = {name: value for name, value in settings.items() if value != usual.get(name)}
    return ":".join(f"{name}={parsers[name].show(value)}" for name, value in changed.items())


def describe_branches(branches: Sequence[Branch]) -> dict[str, Any]:
    """As a file keeps them. A family that stands alone has no list of branches."""
    if not branches:
        return {}
    [net, *others] = {branch.net for branch in branches}
    if branches[0].family.stands_alone:
        return {"net": net}
    return {"net": "blend" if others else net, "branches": [b.describe() for b in branches]}


def layout_of(branches: Sequence[Branch]) -> Layout:
    """The layout that these branches will give."""
    return joined_views([(branch, branch.family.views_of(branch)) for branch in branches])


def joined_views(members: Sequence[tuple[Branch, list[View]]]) -> Layout:
    """Each branch's views in turn. One whose name is taken gets a number: pca, tensor, pca2."""
    joined, seen = [], Counter[str]()
    for branch, views in members:
        for view in views:
            seen[view.name] += 1
            name = f"{view.name}{seen[view.name] if seen[view.name] > 1 else ''}"
            largest = view.largest * len(branch.symmetries)
            dtype = np.min_scalar_type(largest).name if largest else view.dtype
            joined.append(replace(view, name=name, dtype=dtype, weight=view.weight * branch.weight))
    return Layout(tuple(joined))
