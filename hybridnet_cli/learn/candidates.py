"""The branches that the search may try, gathered from every family."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.branches import branches_for, joined_pairs
from hybridnet_cli.features.families.base import Branch, SearchScope, family_of
from hybridnet_cli.settings.families import ENCODERS, FAMILIES

Pool = dict[str, list[Branch]]  # by their text for --branch


def candidates(scope: SearchScope, fixed_settings: Mapping[str, Any], effort: int) -> Pool:
    """Distinct branches that fit the images: `effort` of ours, the likeliest, and all backbones'.

    The settings that the user has fixed are not varied.
    """
    fixed = {k: v for k, v in fixed_settings.items() if k != "pretrained"}
    families = dict.fromkeys(family_of(net) for net in FAMILIES if net not in ENCODERS)
    asked = [family_of(fixed["net"])] if "net" in fixed else families
    offered = [each for f in asked if not f.pretrained for each in f.candidates(scope)]
    own: Pool = {}
    for _, settings in sorted(offered, key=lambda candidate: candidate.rank):
        text = joined_pairs({k: v for k, v in settings.items() if k not in fixed})
        with suppress(SettingsError):
            branches = branches_for(scope.shape, {**fixed, "branch": [text]})
            if branches not in own.values():
                own[text] = branches
    texts = [
        joined_pairs(c.settings) for f in families if f.pretrained for c in f.candidates(scope)
    ]
    pretrained = {text: branches_for(scope.shape, {"branch": [text]}) for text in texts}
    return dict(islice(own.items(), effort)) | pretrained
