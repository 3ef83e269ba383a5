"""From settings to the branches of an extractor, and from branches to the layout of its rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.families.base import Branch, Family, SearchScope, Shape, family_of
from hybridnet_cli.features.views import Layout, View
from hybridnet_cli.settings.families import ENCODERS, FAMILIES
from hybridnet_cli.settings.fields import (
    POSITIVE,
    TEXT,
    Parser,
    Settings,
    Size,
    choice,
    parse,
    same_setting,
    setting,
)
from hybridnet_cli.settings.general import ImageSettings
from hybridnet_cli.settings.network import NetworkSettings, branch_pairs

BACKBONE_VIEWS = 2  # what each model of --pretrained adds where there is no search


@dataclass(frozen=True)
class CommonSettings(Settings):
    """What --branch takes for any family."""

    net: str = setting(TEXT, "The family.", "hybrid")
    size: Size | None = same_setting(ImageSettings, "size")
    contrast: str = same_setting(ImageSettings, "contrast")
    weight: float = setting(POSITIVE, "A factor for the branch's normalised views.", 1)


def branches_for(shape: Shape, given: Mapping[str, Any]) -> list[Branch]:
    """The branches that the settings ask for, over working images of shape C×H×W."""
    flags, branches = NetworkSettings.own(given), []
    texts = [*(given.get("branch") or [""])]
    for name in given.get("pretrained", ()):
        offered = family_of("backbone").candidates(SearchScope(shape, pretrained=(name,)))
        texts += [joined_pairs(each.settings) for each in islice(offered, BACKBONE_VIEWS)]
    for text in texts:
        pairs = branch_pairs(text)
        common = CommonSettings.pick(flags | pairs)
        parse("net", choice(*(net for net in FAMILIES if net not in ENCODERS)), common.net)
        size, family = common.size or shape[1:], family_of(common.net)
        branch = Branch(
            common.net, None, (shape[0], *size), common.contrast or "none", common.weight
        )
        parsers = _parsers(family)
        if unknown := [name for name in pairs if name not in parsers]:
            raise SettingsError(
                f"--branch {text}: a branch takes {', '.join(parsers)}, not {unknown[0]!r}"
            )
        own = {name: parse(name, parsers[name], value) for name, value in pairs.items()}
        branches += family.configure(branch, flags | own)
    return list(dict.fromkeys(branches))


def _parsers(family: type[Family]) -> dict[str, Parser]:
    groups = *family.ignored_settings, family.settings_class, CommonSettings
    return {each.name: each.metadata["parser"] for group in groups for each in fields(group)}


def joined_pairs(settings: Mapping[str, Any]) -> str:
    return ":".join(f"{name}={value}" for name, value in settings.items())


def branch_text(branch: Branch) -> str:
    """As --branch takes it."""
    parsers = _parsers(branch.family)
    return joined_pairs({k: parsers[k].show(v) for k, v in branch.describe().items()})


def describe_branches(branches: Sequence[Branch]) -> dict[str, Any]:
    """As a file keeps them. A family that stands alone has no list of branches."""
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
            joined.append(replace(view, name=name, weight=view.weight * branch.weight))
    return Layout(tuple(joined))
