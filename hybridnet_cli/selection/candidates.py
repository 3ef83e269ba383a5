"""The branches that the search may try, gathered from every family."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.branches import branches_for
from hybridnet_cli.features.families.base import Branch, Shape, family_of
from hybridnet_cli.settings.families import FILTER_NETS


def candidates(
    shape: Shape, fixed_settings: Mapping[str, Any], many_images: bool
) -> dict[str, list[Branch]]:
    """Distinct branches that fit the images, by their text for --branch, the likeliest first.

    The settings that the user has fixed are not varied.
    """
    families = dict.fromkeys(map(family_of, FILTER_NETS))
    offered = (each for family in families for each in family.candidates(shape, many_images))
    found: dict[str, list[Branch]] = {}
    for _, own in sorted(offered, key=lambda candidate: candidate.rank):
        text = ":".join(f"{k}={v}" for k, v in own.items() if k not in fixed_settings)
        with suppress(SettingsError):
            branches = branches_for(shape, {**fixed_settings, "branch": [text]})
            if branches not in found.values():
                found[text] = branches
    return found
