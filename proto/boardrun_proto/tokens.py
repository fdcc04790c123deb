"""The form of a token."""

import re

from boardrun_proto.errors import InputError


def check_token(saved: bytes, origin: str) -> str:
    """Returns the token without the newline that a file adds. The error never quotes it."""
    token = saved.decode("utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[ -~]{1,1024}", token):
        raise InputError(f"the token from {origin} must be one line of 1 to 1024 printable ASCII characters")
    return token
