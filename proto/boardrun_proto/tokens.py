"""The form of a token, and of its file."""

import os
import re
import shlex
import stat
from pathlib import Path

from boardrun_proto.errors import InputError


def check_token(saved: bytes, origin: str) -> str:
    """Returns the token without the newline that a file adds. The error never quotes it."""
    token = saved.decode("utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[ -~]{1,1024}", token):
        raise InputError(f"the token from {origin} must be one line of 1 to 1024 printable ASCII characters")
    return token


def read_token(path: Path) -> str:
    """Returns the token in a file that only its owner can use. Raises OSError or InputError."""
    with path.open("rb") as file:
        mode = os.fstat(file.fileno()).st_mode
        token = check_token(file.read(), str(path))
    has_permissions = os.name == "posix" and stat.S_ISREG(mode)  # those of a pipe, or on Windows, mean nothing
    if has_permissions and mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise InputError(
            f"other users can read or change the token file {path}, whose mode is {stat.S_IMODE(mode):o}; "
            f"run `chmod 600 {shlex.quote(str(path))}`, and replace the token if anyone may have seen it"
        )
    return token
