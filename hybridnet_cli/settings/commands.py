"""Which settings each command takes, and how flags, a config file and a preset are combined."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.settings import encoder, general, heads, network, results, sources, tasks
from hybridnet_cli.settings.families import FAMILIES
from hybridnet_cli.settings.fields import Settings, flag, parse
from hybridnet_cli.settings.general import (
    DeviceSettings,
    JobSettings,
    MemorySettings,
    PresetSettings,
    ShardSettings,
    WorkdirSettings,
)
from hybridnet_cli.settings.images import ImageSettings
from hybridnet_cli.settings.network import NetworkSettings, branch_pairs
from hybridnet_cli.settings.presets import PRESETS
from hybridnet_cli.settings.server import AppSettings, ServerSettings

_READING = sources.SourceSettings, DeviceSettings, JobSettings
_APPLYING = sources.SourceSettings, sources.ScaleSettings, DeviceSettings, JobSettings
_FILTERS = PresetSettings, NetworkSettings, network.BlendSettings, ImageSettings
_LEARNING = sources.SourceSettings, DeviceSettings, MemorySettings, JobSettings
_ENCODER = encoder.EncoderSettings, encoder.IdealSettings, sources.UnlabelledSettings
_TRAINING = (
    tasks.TaskChoice,
    tasks.RecallSettings,
    sources.GroupSettings,
    MemorySettings,
    JobSettings,
)
_LABELLING = results.ReportSettings, network.PretrainedSettings, WorkdirSettings, *_READING

# Each command's groups of settings, in the order of its help.
GROUPS: dict[str, tuple[type[Settings], ...]] = {
    "learn-filters": (*_FILTERS, *_LEARNING),
    "train-encoder": (*_ENCODER, PresetSettings, ImageSettings, *_READING),
    "extract": (ShardSettings, general.ExtractSettings, *_APPLYING),
    "merge": (JobSettings,),
    "export": (sources.LimitSettings, JobSettings),
    "dump": (results.DumpSettings, results.ColumnSettings, JobSettings),
    "train-svm": (heads.SvmSettings, *_TRAINING),
    "train-attn": (heads.AttentionSettings, PresetSettings, DeviceSettings, *_TRAINING),
    "train-knn": (heads.KnnSettings, *_TRAINING),
    "train-mlp": (heads.MlpSettings, DeviceSettings, *_TRAINING),
    "plot": (results.PlotSettings, results.RegionSettings, *_APPLYING),
    "classify": (
        results.ColumnSettings,
        results.PredictSettings,
        results.RegionSettings,
        results.CountSettings,
        results.SortSettings,
        ShardSettings,
        *_APPLYING,
    ),
    "evaluate": (
        results.TopSettings,
        tasks.NormalSettings,
        results.RejectSettings,
        results.PairSettings,
        results.ReportSettings,
        *_APPLYING,
    ),
    "serve": (
        ServerSettings,
        results.ColumnSettings,
        results.PredictSettings,
        sources.ScaleSettings,
        DeviceSettings,
        JobSettings,
    ),
    "label": (
        AppSettings,
        results.SortSettings,
        network.PretrainedSettings,
        WorkdirSettings,
        *_READING,
    ),
    "audit": _LABELLING,
    "suggest": (results.SuggestSettings, sources.UnlabelledSettings, *_LABELLING),
    "tune": (network.EffortSettings, *_FILTERS, *_LEARNING),
    "run": (
        WorkdirSettings,
        results.ProtocolSettings,
        tasks.TaskSettings,
        network.EffortSettings,
        results.ReportSettings,
        network.NetChoice,
        *_FILTERS,
        *_LEARNING,
        sources.ScaleSettings,
        *_ENCODER,
        heads.HeadChoice,
        *heads.HEADS.values(),
    ),
}


def declared(command: str) -> dict[str, Field[Any]]:
    """Return a command's settings by name. If two of its groups share a name, the first counts."""
    by_name: dict[str, Field[Any]] = {}
    for group in GROUPS[command]:
        for setting in fields(group):
            by_name.setdefault(setting.name, setting)
    return by_name


def gather(command: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Combine a command's arguments with any config file and preset, and check every value.

    An argument of None counts as not given. Arguments override the file, which overrides the
    preset. The result has only the settings that one of them gives.
    """
    accepted = declared(command)
    _refuse_unknown(arguments, accepted)
    values = _parsed(arguments, accepted)

    config_path = values.pop("config", None)
    if config_path:
        config = _read_config(config_path)
        try:
            values = _with_defaults(values, config, accepted)
        except SettingsError as error:
            raise SettingsError(f"{config_path}: {error}") from None

    preset = PRESETS.get(values.pop("preset", ""), {})
    return _with_defaults(values, preset, accepted)


def as_flags(command: str, values: Mapping[str, Any]) -> list[str]:
    """Write settings as a command's flags. Those that the command does not take are left out."""
    accepted = declared(command)
    flags = []
    for name, value in values.items():
        if name not in accepted:
            continue
        parser = accepted[name].metadata["parser"]
        if isinstance(value, bool):
            flags.append(flag(name if value else f"no_{name}"))
        else:
            items = value if parser.repeatable else [value]
            flags += [f"{flag(name)}={parser.show(item)}" for item in items]
    return flags


def _parsed(values: Mapping[str, Any], accepted: Mapping[str, Field[Any]]) -> dict[str, Any]:
    return {
        name: parse(name, accepted[name].metadata["parser"], value)
        for name, value in values.items()
        if name in accepted and value is not None
    }


def _with_defaults(
    values: dict[str, Any], defaults: Mapping[str, Any], accepted: Mapping[str, Field[Any]]
) -> dict[str, Any]:
    """Fill in the settings that `values` lacks from those of a config file or a preset."""
    defaults = dict(defaults)

    # One file serves every command, so its net may be one that only another command takes.
    net = str(defaults.get("net"))
    is_family = net in FAMILIES
    if "net" in accepted and is_family and net not in accepted["net"].metadata["parser"].choices:
        del defaults["net"]

    defaults = _parsed(defaults, accepted)
    overriding = NetworkSettings.entries_in(values)
    if "branch" in defaults and overriding:
        defaults["branch"] = tuple(_without(text, overriding) for text in defaults["branch"])
    return defaults | values


def _without(branch_text: str, names: Collection[str]) -> str:
    """Remove these settings from the text of a --branch."""
    pairs = branch_pairs(branch_text).items()
    return ":".join(f"{name}={value}" for name, value in pairs if name not in names)


def _read_config(path: str) -> dict[str, Any]:
    """Read a TOML file. It may serve every command, so any command's settings are allowed."""
    every_setting = {name for command in GROUPS for name in declared(command)}
    try:
        table = tomllib.loads(Path(path).read_text("utf-8-sig"))
        values = {name.replace("-", "_"): value for name, value in table.items()}
        _refuse_unknown(values, every_setting)
    except OSError as error:
        raise HybridNetError(f"{path}: {error.strerror}") from None
    except (UnicodeError, SettingsError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"{path}: {error}") from None
    return values


def _refuse_unknown(names: Collection[str], accepted: Collection[str]) -> None:
    for name in names:
        if name not in accepted:
            similar = difflib.get_close_matches(name, accepted, 1)
            hint = f"; did you mean {similar[0]!r}?" if similar else ""
            raise SettingsError(f"there is no setting {name!r}{hint}")
