"""Turns the declared settings into click options, and builds commands from them."""

from collections.abc import Callable
from dataclasses import Field
from typing import Any

import click

from hybridnet_cli.cli.help import SectionedCommand
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.settings.commands import GROUPS, declared
from hybridnet_cli.settings.fields import PATH, PATHS, SWITCH, flag

Decorator = Callable[[Callable[..., Any]], Any]

MOST_CHOICES = 5  # More are listed in an option's text, and not beside its flag.
FILE = click.Path(readable=False)  # The stages check files, and say more than click would.
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


class SingleOption(click.Option):
    """An option with one value. click would drop the first of two in silence."""

    def __init__(self, *names: Any, **rest: Any) -> None:
        rest.update(multiple=True, callback=self._only)
        super().__init__(*names, **rest)

    def _only(self, ctx: click.Context, _: click.Parameter, values: tuple[str, ...]) -> str | None:
        if len(set(values)) > 1 and not ctx.resilient_parsing:
            raise SettingsError(f"{self.opts[0]} is given more than once; give it one value")
        return values[0] if values else None

    def value_from_envvar(self, ctx: click.Context) -> list[str] | None:
        return [value] if (value := self.resolve_envvar_value(ctx)) else None


def inputs(metavar: str) -> Decorator:
    return click.argument("inputs", metavar=f"{metavar}...", nargs=-1, required=True, type=FILE)


def out(what: str, required: bool = True) -> Decorator:
    return click.option(
        "--out", "-o", cls=SingleOption, required=required, type=FILE, help=f"The {what} to write."
    )


def required_file(*flags: str, text: str) -> Decorator:
    """A file to read, which the variable named after the first flag may also give."""
    variable = f"HYBRIDNET_{flags[0][2:].upper()}"
    return click.option(
        *flags, cls=SingleOption, required=True, type=FILE, envvar=variable, help=text
    )


def command(name: str, *examples: str) -> Decorator:
    """A command with its own options, then its declared settings, and examples in its help."""

    def build(function: Callable[..., Any]) -> click.Command:
        epilog = "\b\nExample:\n" + "\n".join(f"  hybridnet {name} {words}" for words in examples)
        built = click.command(name, SectionedCommand, epilog=epilog)(function)
        if name in GROUPS:
            built.params += map(_option, declared(name).values())
        return built

    return build


def _option(setting: Field[Any]) -> click.Option:
    """Values stay text and default to None here: the stages parse them, as they do Python's."""
    parser, text = setting.metadata["parser"], setting.metadata["help"]
    names = [flag(setting.name), *filter(None, [setting.metadata["short"]]), setting.name]
    variable = f"HYBRIDNET_{setting.name.removesuffix('_').upper()}"
    common: dict[str, Any] = {"default": None, "envvar": variable}
    if parser is SWITCH:
        names[0] += f"/--no-{names[0][2:]}"
        return click.Option(names, help=text, **common)
    if setting.default not in (None, ()):
        values = setting.default if isinstance(setting.default, tuple) else [setting.default]
        text += f" [default: {','.join(map(str, values))}]"
    if parser.repeatable:
        common |= {"multiple": True, "callback": lambda _, __, values: values or None}
    metavar = parser.metavar
    if len(parser.choices) > MOST_CHOICES:
        metavar, text = "NAME", f"{text} It is {parser.expected}."
    if words := parser.choices:
        common["shell_complete"] = lambda _, __, start: [w for w in words if w.startswith(start)]
    kind = FILE if parser in (PATH, PATHS) else click.STRING
    option = click.Option if parser.repeatable else SingleOption
    return option(names, type=kind, metavar=metavar, help=text, **common)
