"""The start of the `hybridnet` command, and of `python -m hybridnet_cli`."""

import os
import signal
import sys


def main() -> None:
    if os.name != "posix":
        sys.exit("hybridnet: error: it needs Linux or macOS; on Windows, install it in WSL")
    received: list[int] = []

    def leave(number: int, _: object) -> None:
        """Leaving by an exception lets unfinished files be removed."""
        received.append(number)
        sys.exit(128 + number)

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, leave)
    try:
        from hybridnet_cli.cli.main import start

        start()
    except Exception:
        if not received:
            raise
        sys.exit(128 + received[0])  # A library that is being imported turns it into an error.


if __name__ == "__main__":
    main()
