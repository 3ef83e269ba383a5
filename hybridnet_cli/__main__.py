"""The `hybridnet` command starts here, and so does `python -m hybridnet_cli`."""

import signal
import sys


def main() -> None:
    """Run the command. SIGINT and SIGTERM end it cleanly, even while it is being imported."""
    received_signals: list[int] = []

    def exit_on_signal(number: int, _: object) -> None:
        """Exit by an exception, so that unfinished files are removed."""
        received_signals.append(number)
        sys.exit(128 + number)

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, exit_on_signal)

    try:
        from hybridnet_cli.cli.main import start

        start()
    except Exception:
        if not received_signals:
            raise
        # A library that was being imported has turned the exit into another exception.
        sys.exit(128 + received_signals[0])


if __name__ == "__main__":
    main()
