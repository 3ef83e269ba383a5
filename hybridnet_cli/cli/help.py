"""Help in sections: what most people need first, and the rest under headings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from itertools import chain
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
# By command, the options that its help shows first.
MOST_USED = {
    "run": "test labels groups class_level normal max_false_alarms min_recall balance pretrained "
    "report workdir as_json",
    "audit": "report labels groups group_pattern pretrained workdir",
    "suggest": "count unlabelled report labels pretrained workdir",
    "export": "model out limit",
}
FIRST = "Options"


class SectionedCommand(click.Command):
    """Its first section has the options of MOST_USED, and those that belong under no heading."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        first = MOST_USED.get(self.name or "", "").split()
        headings = {
            setting.name: heading
            for heading, groups in reversed(HEADINGS.items())
            for group in groups
            for setting in fields(group)
            if setting.name not in first
        }
        rank = {name: place for place, name in enumerate(first)}
        sections = defaultdict(list)
        for option in sorted(self.get_params(ctx), key=lambda o: rank.get(o.name or "", len(rank))):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections[headings.get(option.name or "", FIRST)].append(record)
        for heading in FIRST, *HEADINGS:
            if sections[heading]:
                with formatter.section(heading):
                    formatter.write_dl(sections[heading], col_max=26)


class SectionedGroup(click.Group):
    """Its help lists the commands under headings, in the order given."""

    def __init__(self, *, sections: Mapping[str, Sequence[click.Command]], **rest: Any) -> None:
        super().__init__(commands=list(chain(*sections.values())), **rest)
        self.sections = sections

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for heading, commands in self.sections.items():
            rows = [(f"{c.name:{width}}", c.get_short_help_str(80)) for c in commands]
            with formatter.section(heading):
                formatter.write_dl(rows)
