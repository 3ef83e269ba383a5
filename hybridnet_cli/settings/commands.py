"""Which settings each command takes, and the order in which their sources count."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.settings.effort import EffortSettings, TuneSettings
from hybridnet_cli.settings.encoder import EncoderSettings, EncoderSources, NetChoice
from hybridnet_cli.settings.fields import Settings, flag, parse
from hybridnet_cli.settings.general import (
    ClassifySettings,
    ColumnSettings,
    DumpSettings,
    ExtractSettings,
    ImageSettings,
    JobSettings,
    MemorySettings,
    OutputSettings,
    PairSettings,
    PlotSettings,
    PresetSettings,
    ProtocolSettings,
    RejectSettings,
    ReportSettings,
    ScoreSettings,
    ShardSettings,
)
from hybridnet_cli.settings.heads import HEADS, HeadChoice, InspectionSettings, NormalSettings
from hybridnet_cli.settings.labelling import LabellingSettings, SuggestSettings
from hybridnet_cli.settings.network import BlendSettings, NetworkSettings, branch_pairs
from hybridnet_cli.settings.presets import PRESETS
from hybridnet_cli.settings.sources import (
    GroupSettings,
    LimitSettings,
    ScaleSettings,
    SourceSettings,
)
from hybridnet_cli.settings.training import DeviceSettings

_FILTERS = (PresetSettings, NetworkSettings, BlendSettings, ImageSettings, SourceSettings)
_ENCODER = (EncoderSettings, EncoderSources)
_APPLYING = (SourceSettings, ScaleSettings, DeviceSettings)
_WRITING = (OutputSettings, JobSettings)
_LEARNING = (MemorySettings, *_WRITING)

GROUPS: dict[str, tuple[type[Settings], ...]] = {
    "learn-filters": (*_FILTERS, DeviceSettings, *_LEARNING),
    "train-encoder": (
        *_ENCODER,
        PresetSettings,
        ImageSettings,
        SourceSettings,
        DeviceSettings,
        *_WRITING,
    ),
    "extract": (ShardSettings, ExtractSettings, *_APPLYING, *_WRITING),
    "merge": _WRITING,
    "export": (LimitSettings, *_WRITING),
    "dump": (DumpSettings, ColumnSettings, *_WRITING),
    "train-svm": (HEADS["svm"], GroupSettings, *_LEARNING),
    "train-attn": (HEADS["attn"], GroupSettings, PresetSettings, DeviceSettings, *_LEARNING),
    "train-knn": (HEADS["knn"], GroupSettings, *_LEARNING),
    "train-mlp": (HEADS["mlp"], GroupSettings, DeviceSettings, *_LEARNING),
    "plot": (PlotSettings, *_APPLYING, *_WRITING),
    "classify": (
        ColumnSettings,
        RejectSettings,
        ClassifySettings,
        ShardSettings,
        *_APPLYING,
        *_WRITING,
    ),
    "evaluate": (
        ScoreSettings,
        NormalSettings,
        RejectSettings,
        PairSettings,
        ReportSettings,
        *_APPLYING,
        *_WRITING,
    ),
    "audit": (LabellingSettings, SourceSettings, DeviceSettings, *_WRITING),
    "suggest": (SuggestSettings, LabellingSettings, SourceSettings, DeviceSettings, *_WRITING),
    "tune": (TuneSettings, *_FILTERS, DeviceSettings, *_LEARNING),
    "run": (
        ProtocolSettings,
        InspectionSettings,
        EffortSettings,
        ReportSettings,
        NetChoice,
        *_FILTERS,
        ScaleSettings,
        *_ENCODER,
        HeadChoice,
        *HEADS.values(),
        DeviceSettings,
        *_LEARNING,
    ),
}


def declared(command: str) -> dict[str, Field[Any]]:
    """A command's settings by name. Of two with one name, the first group's stands."""
    found: dict[str, Field[Any]] = {}
    for group in GROUPS[command]:
        for each in fields(group):
            found.setdefault(each.name, each)
    return found


def gather(command: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Checked settings: the arguments that are not None, over the config file, over the preset."""
    known = declared(command)

    def checked(values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: parse(name, known[name].metadata["parser"], value)
            for name, value in values.items()
            if name in known and value is not None
        }

    _refuse_unknown(arguments, known)
    given = checked(arguments)
    if path := given.pop("config", None):
        config = _read_config(path)
        try:
            given = checked(_without_overridden(config, given, known)) | given
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}") from None
    preset = dict(PRESETS.get(given.pop("preset", ""), {}))
    return checked(_without_overridden(preset, given, known)) | given


def overridden_flags(arguments: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[str]:
    """A warning for each network flag that no branch would use."""
    flags = [name for name, value in NetworkSettings.own(arguments).items() if value is not None]
    branches = [branch_pairs(text) for text in given.get("branch") or [""]]
    for name in flags if "branch" in given or given.get("net") == "patches" else ():
        users = [branch for branch in branches if name not in branch]
        if not users:
            yield f"{flag(name)} has no effect: every --branch sets its own"
        elif name in ("num_filters", "smooth") and all(
            branch.get("net", given.get("net")) == "patches" for branch in users
        ):
            yield f"{flag(name)} has no effect on the patch view"


def as_flags(command: str, given: Mapping[str, Any]) -> list[str]:
    """The flags from which `gather` gives these settings."""
    known, words = declared(command), []
    for name, value in given.items():
        parser = known[name].metadata["parser"]
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [f"{flag(name)}={parser.show(v)}" for v in (value if parser.many else [value])]
    return words


def _read_config(path: str) -> dict[str, Any]:
    try:
        return parse_config(path, Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise HybridNetError(f"{path}: {error.strerror}") from None
    except UnicodeError as error:
        raise SettingsError(f"{path}: {error}") from None


def parse_config(path: str, text: str) -> dict[str, Any]:
    """One file serves every command, so only a name that no command knows is refused."""
    try:
        values = {name.replace("-", "_"): value for name, value in tomllib.loads(text).items()}
        _refuse_unknown(values, {name: None for command in GROUPS for name in declared(command)})
    except (SettingsError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"{path}: {error}") from None
    return values


def _without_overridden(
    config: dict[str, Any], given: Mapping[str, Any], known: Mapping[str, Field[Any]]
) -> dict[str, Any]:
    """Drop from a file or preset what `given` overrides in branches, and another command's net."""
    others = set(declared("run")["net"].metadata["parser"].words)
    if "net" in known and str(config.get("net")) in others - set(
        known["net"].metadata["parser"].words
    ):
        del config["net"]
    if "branch" in config and "branch" in known and (names := NetworkSettings.own(given)):
        texts = parse("branch", known["branch"].metadata["parser"], config["branch"])
        config["branch"] = [
            ":".join(f"{k}={v}" for k, v in branch_pairs(text).items() if k not in names)
            for text in texts
        ]
    return config


def _refuse_unknown(values: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    for name in values:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise SettingsError(f"there is no setting {name!r}{hint}")
