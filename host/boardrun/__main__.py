"""The start of the `boardrun` command."""

import os
import signal


def main() -> None:
    # Until a command runs there is nothing to clean up, and an interrupted import would print a traceback.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
    from boardrun import cli

    cli.main(prog_name="boardrun")


if __name__ == "__main__":
    main()
