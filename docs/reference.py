"""`python docs/reference.py > docs/reference.md` writes the reference page from the help."""

import click

from hybridnet_cli.cli.main import hybridnet

print("# Command reference\n\nThis page is the commands' `--help`; `docs/reference.py` writes it.")
root = click.Context(hybridnet, info_name="hybridnet", terminal_width=100)
commands = [click.Context(each, root, name) for name, each in hybridnet.commands.items()]
for context in root, *commands:
    print(f"\n## {context.info_name}\n\n```text\n{context.get_help()}\n```")
