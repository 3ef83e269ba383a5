"""How hard to look for settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hybridnet_cli.settings.families import FILTER_NETS
from hybridnet_cli.settings.fields import Settings, setting, whole
from hybridnet_cli.settings.network import NetworkSettings

USUAL_EFFORT = 26


@dataclass(frozen=True)
class TuneSettings(Settings):
    effort: int = setting(whole(1), "How many kinds of features the search tries.", USUAL_EFFORT)


@dataclass(frozen=True)
class SearchSettings(Settings):
    effort: int | None = setting(
        whole(0),
        f"How many kinds of features the search tries; 0 skips the search. "
        f"[default: {USUAL_EFFORT}, or 0 if a preset or flag shapes the network]",
    )


def wants_search(given: Mapping[str, Any]) -> bool:
    shaped = "branch" in given or NetworkSettings.own(given).keys() - {"net"}
    return given.get("net", "hybrid") in FILTER_NETS and bool(given.get("effort", not shaped))
