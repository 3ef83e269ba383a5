"""Settings of audit and suggest."""

from dataclasses import dataclass

from hybridnet_cli.settings.fields import PATH, PATHS, Settings, same_setting, setting, whole
from hybridnet_cli.settings.general import ProtocolSettings
from hybridnet_cli.settings.network import BlendSettings


@dataclass(frozen=True)
class LabellingSettings(Settings):
    report: str | None = setting(PATH, "Also write an HTML page on which to give the labels.")
    pretrained: tuple[str, ...] = same_setting(BlendSettings, "pretrained")
    workdir: str = same_setting(ProtocolSettings, "workdir")


@dataclass(frozen=True)
class SuggestSettings(Settings):
    count: int = setting(whole(1, 2000), "How many images to suggest.", 20)
    unlabelled: tuple[str, ...] = setting(PATHS, "Images to choose from; may be repeated.", ())
