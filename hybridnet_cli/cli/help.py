"""The help comes in sections: first what most people need, and then the rest under headings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import click

from hybridnet_cli.settings import encoder, general, heads, images, network, results, sources, tasks
from hybridnet_cli.settings.fields import Settings

# A setting goes under the first heading that has its name.
HEADINGS: dict[str, tuple[type[Settings], ...]] = {
    "Scoring": (
        results.ProtocolSettings,
        general.WorkdirSettings,
    ),
    "Reading images and labels": (sources.SourceSettings, sources.ScaleSettings),
    "Preparing images": (images.ImageSettings,),
    "Features": (
        network.EffortSettings,
        general.PresetSettings,
        network.BlendSettings,
        network.NetworkSettings,
    ),
    "The classifier": (
        heads.HeadChoice,
        heads.SvmSettings,
        heads.KnnSettings,
        tasks.RecallSettings,
    ),
    "Training a neural network": (heads.AttentionSettings, heads.MlpSettings),
    "Encoders": (encoder.EncoderSettings, encoder.IdealSettings, sources.UnlabelledSettings),
    "Running the job": (
        general.JobSettings,
        general.MemorySettings,
        general.DeviceSettings,
        general.ShardSettings,
        general.ExtractSettings,
    ),
}
FIRST_HEADING = "Options"
# By command, the options that its help shows first, in this order.
COMMON_OPTIONS = {
    "run": (
        "test labels groups label_column task class_level normal max_false_alarms min_recall "
        "pretrained report workdir as_json"
    ).split(),
    "label": "labels sort_into workdir pretrained port browser".split(),
    "audit": "report labels groups group_pattern pretrained workdir".split(),
    "suggest": "count unlabelled report labels pretrained workdir".split(),
    "serve": "model host port token threshold max_bytes max_pixels".split(),
    "export": "model out limit".split(),
}
MAX_FLAG_WIDTH = 26  # The text of a wider flag starts on the next line.
MAX_SUMMARY_LENGTH = 80  # of a command, in the list of commands


class SectionedCommand(click.Command):
    """A command whose help lists the options under headings.

    The first section has its COMMON_OPTIONS, and then those that belong under no heading.
    """

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        common_names = COMMON_OPTIONS.get(self.name or "", [])

        def rank(option: click.Option) -> int:
            if option.name in common_names:
                return common_names.index(option.name)
            return len(common_names)

        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        sections = defaultdict(list)
        for option in sorted(options, key=rank):
            record = option.get_help_record(ctx)
            if record:
                heading = FIRST_HEADING if option.name in common_names else _heading_of(option)
                sections[heading].append(record)

        for heading in FIRST_HEADING, *HEADINGS:
            if sections[heading]:
                with formatter.section(heading):
                    formatter.write_dl(sections[heading], col_max=MAX_FLAG_WIDTH)


def _heading_of(option: click.Option) -> str:
    for heading, groups in HEADINGS.items():
        for group in groups:
            if any(setting.name == option.name for setting in fields(group)):
                return heading
    return FIRST_HEADING


class SectionedGroup(click.Group):
    """A group whose help lists the commands under headings, in the order given."""

    def __init__(
        self, *, sections: Mapping[str, Sequence[click.Command]], **attributes: Any
    ) -> None:
        commands = [command for section in sections.values() for command in section]
        super().__init__(commands=commands, **attributes)
        self.sections = sections

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(len(name) for name in self.commands)  # It aligns all the sections.
        for heading, commands in self.sections.items():
            rows = [
                (f"{command.name:{name_width}}", command.get_short_help_str(MAX_SUMMARY_LENGTH))
                for command in commands
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)
