"""`python -m hybridnet_cli` is the `hybridnet` command."""

from hybridnet_cli.cli.main import main

main()
