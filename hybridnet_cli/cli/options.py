"""These functions turn the declared settings into click options, and build commands from them."""

from collections.abc import Callable
from dataclasses import Field
from functools import partial
from typing import Any

import click

from hybridnet_cli.cli.help import SectionedCommand
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.settings.commands import GROUPS, declared
from hybridnet_cli.settings.fields import PATH, PATHS, SWITCH, Parser, flag

Decorator = Callable[[Callable[..., Any]], Any]

MAX_CHOICES_BESIDE_FLAG = 5  # More choices are listed in the option's text instead.
FILE = click.Path(readable=False)  # The commands check their files, and say more than click would.

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON, for other programs."
)


class SingleOption(click.Option):
    """An option that refuses two different values. click would silently drop the first."""

    def __init__(self, *names: Any, **attributes: Any) -> None:
        attributes.update(multiple=True, callback=self._only_value)
        super().__init__(*names, **attributes)

    def _only_value(
        self, ctx: click.Context, _: click.Parameter, values: tuple[str, ...]
    ) -> str | None:
        if len(set(values)) > 1 and not ctx.resilient_parsing:
            raise SettingsError(f"{self.opts[0]} is given more than once; give it one value")
        return values[0] if values else None

    def value_from_envvar(self, ctx: click.Context) -> list[str] | None:
        """Take the variable as one value, which click would otherwise split into several."""
        value = self.resolve_envvar_value(ctx)
        return [value] if value else None


def inputs_argument(metavar: str) -> Decorator:
    """Declare a command's argument `inputs`, which is one or more paths."""
    return click.argument("inputs", metavar=f"{metavar}...", nargs=-1, required=True, type=FILE)


def out_option(what: str, required: bool = True) -> Decorator:
    """Declare a command's --out. `what` names the kind of file, for the help."""
    return click.option(
        "--out", "-o", cls=SingleOption, required=required, type=FILE, help=f"The {what} to write."
    )


def required_file_option(*flags: str, text: str) -> Decorator:
    """Declare a file to read, which the variable named after the first flag may also give."""
    variable = _variable_for(flags[0].removeprefix("--"))
    return click.option(
        *flags, cls=SingleOption, required=True, type=FILE, envvar=variable, help=text
    )


def command(name: str, *examples: str) -> Decorator:
    """Make a function a command, with an option for each of the command's declared settings.

    Each example is what follows the command's name. They end its help.
    """

    def build(function: Callable[..., Any]) -> click.Command:
        lines = [f"  hybridnet {name} {example}" for example in examples]
        epilog = "\b\nExample:\n" + "\n".join(lines)  # After \b, click keeps the line breaks.
        built = click.command(name, SectionedCommand, epilog=epilog)(function)
        if name in GROUPS:
            built.params += [_option_for(setting) for setting in declared(name).values()]
        return built

    return build


def _variable_for(name: str) -> str:
    return f"HYBRIDNET_{name.removesuffix('_').upper()}"


def _option_for(setting: Field[Any]) -> click.Option:
    """Return the option of a setting.

    Its value stays text, and its default is None. The command then parses the value and fills in
    the default, as it does for a keyword in Python.
    """
    parser = setting.metadata["parser"]
    attributes: dict[str, Any] = {"default": None, "envvar": _variable_for(setting.name)}
    if parser is SWITCH:
        return click.Option(_names_of(setting), help=setting.metadata["help"], **attributes)

    attributes["type"] = FILE if parser in (PATH, PATHS) else click.STRING
    attributes["metavar"] = "NAME" if _has_many_choices(parser) else parser.metavar
    attributes["help"] = _help_for(setting)
    if parser.choices:
        attributes["shell_complete"] = partial(_complete, parser.choices)
    if parser.repeatable:
        return click.Option(_names_of(setting), multiple=True, callback=_or_none, **attributes)
    return SingleOption(_names_of(setting), **attributes)


def _names_of(setting: Field[Any]) -> list[str]:
    """Return a setting's flag, any short flag, and the name of its keyword."""
    long_flag = flag(setting.name)
    if setting.metadata["parser"] is SWITCH:
        long_flag += f"/--no-{long_flag.removeprefix('--')}"
    short_flag = setting.metadata["short"]
    return [long_flag, short_flag, setting.name] if short_flag else [long_flag, setting.name]


def _help_for(setting: Field[Any]) -> str:
    text = setting.metadata["help"]
    if setting.default not in (None, ()):
        values = setting.default if isinstance(setting.default, tuple) else [setting.default]
        text += f" [default: {','.join(map(str, values))}]"
    parser = setting.metadata["parser"]
    if _has_many_choices(parser):
        text += f" It is {parser.expected}."
    return text


def _has_many_choices(parser: Parser) -> bool:
    return len(parser.choices) > MAX_CHOICES_BESIDE_FLAG


def _complete(
    choices: tuple[str, ...], ctx: click.Context, option: click.Parameter, typed: str
) -> list[str]:
    return [choice for choice in choices if choice.startswith(typed)]


def _or_none(
    ctx: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...] | None:
    """Leave a repeatable option unset if it was not given."""
    return values or None
