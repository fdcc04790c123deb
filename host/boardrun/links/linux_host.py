"""The agent and the emulators run only on Linux."""

import sys

from boardrun_proto.errors import ConnectError


def require_linux_host(what: str) -> None:
    if sys.platform != "linux":
        system = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)
        raise ConnectError(
            f"{what} needs a Linux host, and this is {system}",
            remedy="run boardrun in a Linux virtual machine (on Windows, WSL), or name a board that runs the "
            "agent itself, with ssh:// or grpcs://",
        )
