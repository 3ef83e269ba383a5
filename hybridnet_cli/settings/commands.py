"""Which settings each command takes, and the order in which their sources count."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.settings import effort, encoder, general, heads, labelling, sources
from hybridnet_cli.settings.families import FAMILIES
from hybridnet_cli.settings.fields import Settings, flag, parse
from hybridnet_cli.settings.general import JobSettings, PresetSettings, ShardSettings
from hybridnet_cli.settings.network import BlendSettings, NetworkSettings, branch_pairs
from hybridnet_cli.settings.presets import PRESETS
from hybridnet_cli.settings.training import DeviceSettings

_READING = sources.SourceSettings, DeviceSettings, JobSettings
_APPLYING = sources.SourceSettings, sources.ScaleSettings, DeviceSettings, JobSettings
_FILTERS = PresetSettings, NetworkSettings, BlendSettings, general.ImageSettings
_LEARNING = sources.SourceSettings, DeviceSettings, general.MemorySettings, JobSettings
_ENCODER = encoder.EncoderSettings, encoder.EncoderSources
_TRAINING = sources.GroupSettings, general.MemorySettings, JobSettings
_ANSWERS = general.ColumnSettings, general.RejectSettings, general.ClassifySettings

# Each command's groups of settings, in the order of its help.
GROUPS: dict[str, tuple[type[Settings], ...]] = {
    "learn-filters": (*_FILTERS, *_LEARNING),
    "train-encoder": (*_ENCODER, PresetSettings, general.ImageSettings, *_READING),
    "extract": (ShardSettings, general.ExtractSettings, *_APPLYING),
    "merge": (JobSettings,),
    "export": (sources.LimitSettings, JobSettings),
    "dump": (general.DumpSettings, general.ColumnSettings, JobSettings),
    "train-svm": (heads.SvmSettings, *_TRAINING),
    "train-attn": (heads.AttentionSettings, PresetSettings, DeviceSettings, *_TRAINING),
    "train-knn": (heads.KnnSettings, *_TRAINING),
    "train-mlp": (heads.MlpSettings, DeviceSettings, *_TRAINING),
    "plot": (general.PlotSettings, *_APPLYING),
    "classify": (*_ANSWERS, ShardSettings, *_APPLYING),
    "evaluate": (
        general.TopSettings,
        heads.NormalSettings,
        general.RejectSettings,
        general.PairSettings,
        general.ReportSettings,
        *_APPLYING,
    ),
    "audit": (labelling.LabellingSettings, *_READING),
    "suggest": (labelling.SuggestSettings, labelling.LabellingSettings, *_READING),
    "tune": (effort.TuneSettings, *_FILTERS, *_LEARNING),
    "run": (
        general.ProtocolSettings,
        heads.InspectionSettings,
        effort.EffortSettings,
        general.ReportSettings,
        encoder.NetChoice,
        *_FILTERS,
        *_LEARNING,
        sources.ScaleSettings,
        *_ENCODER,
        heads.HeadChoice,
        *heads.HEADS.values(),
    ),
}


def declared(command: str) -> dict[str, Field[Any]]:
    """A command's settings by name. Of two with one name, the first group's stands."""
    by_name: dict[str, Field[Any]] = {}
    for group in GROUPS[command]:
        for setting in fields(group):
            by_name.setdefault(setting.name, setting)
    return by_name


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
    if "branch" not in given and given.get("net") != "patches":
        return
    flags = [name for name, value in NetworkSettings.own(arguments).items() if value is not None]
    branches = [branch_pairs(text) for text in given.get("branch") or [""]]
    for name in flags:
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
    """A file or preset without another command's net, or the parts of branches that are given."""
    net = str(config.get("net"))
    if "net" in known and net in FAMILIES and net not in known["net"].metadata["parser"].words:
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
