"""The user's choices about training, in the form in which a model records them."""

from typing import Any
from urllib.parse import unquote

from hybridnet_cli.features.families.backbone.hub import LOCAL_NAME, Checkpoint
from hybridnet_cli.features.families.encoder.ideals import RULES
from hybridnet_cli.settings.encoder import EncoderSettings, IdealSettings
from hybridnet_cli.settings.fields import Settings
from hybridnet_cli.settings.heads import HEADS, HeadChoice
from hybridnet_cli.settings.images import ImageSettings
from hybridnet_cli.settings.network import (
    BlendSettings,
    EffortSettings,
    NetworkSettings,
    branch_pairs,
)
from hybridnet_cli.settings.sources import GroupSettings
from hybridnet_cli.settings.tasks import TaskSettings

TRAINING_GROUPS: tuple[type[Settings], ...] = (
    TaskSettings,
    ImageSettings,
    EffortSettings,
    NetworkSettings,
    BlendSettings,
    EncoderSettings,
    IdealSettings,
    HeadChoice,
    *HEADS.values(),
)


def training_choices(values: dict[str, Any]) -> dict[str, Any]:
    """Return those of `run`'s settings that decide how a model is made.

    A model holds no path, so a placeholder stands for each. Training with one fails clearly.
    """
    choices: dict[str, Any] = {}
    for group in TRAINING_GROUPS:
        choices |= group.entries_in(values)
    if values.get("folds"):
        choices["folds"] = values["folds"]
    if GroupSettings.pick(values).ignores_groups:
        choices["find_groups"] = False  # as ImageClassifier calls it
    without_path = {"pretrained": _network_name, "branch": _branch_text, "ideal": _ideal_text}
    for name in without_path.keys() & choices.keys():
        choices[name] = list(map(without_path[name], choices[name]))
    return choices


def _network_name(name: str) -> str:
    return LOCAL_NAME if Checkpoint(unquote(name)).folder else name


def _branch_text(text: str) -> str:
    pairs = branch_pairs(text)
    if "model" in pairs:
        pairs["model"] = _network_name(pairs["model"])
    return ":".join(f"{name}={value}" for name, value in pairs.items())


def _ideal_text(text: str) -> str:
    class_name = text.partition("=")[0]
    return text if text in RULES else f"{class_name}={LOCAL_NAME}"
