"""The `boardrun-agent` command, which must not import the agent on a system that lacks its modules."""

import sys


def main() -> None:
    if sys.platform != "linux":
        sys.exit("boardrun-agent needs Linux; run it on the board, as `boardrun deploy ssh://BOARD --service` does")
    from boardrun_agent.main import main as serve

    serve()


if __name__ == "__main__":
    main()
