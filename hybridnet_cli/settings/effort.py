"""How many views to weigh."""

from dataclasses import dataclass

from hybridnet_cli.settings.fields import Settings, setting, whole


@dataclass(frozen=True)
class TuneSettings(Settings):
    effort: int | None = setting(whole(1), "Weigh only the first N views. [default: all]")


@dataclass(frozen=True)
class EffortSettings(Settings):
    effort: int | None = setting(
        whole(0),
        "Weigh only the first N views; 0 takes a single network. [default: all, or 0 if a preset "
        "or flag shapes the network]",
    )
