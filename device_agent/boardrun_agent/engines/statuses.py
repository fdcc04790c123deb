"""Turns the text of an IREE status into one of our errors."""

import re
from collections.abc import Sequence

from boardrun_proto.errors import Error, OtherIreeReleaseError
from boardrun_proto.vmfb.failed_sizes import with_failed_sizes

# "CONTEXT: FILE:LINE: STATUS; DETAIL; ..."
_STATUS = re.compile(r"\b([A-Z][A-Z_]{5,})(?:; (.*?))?(?:; while invoking|; *\n|\n|$)")
# What IREE says of a module from another release, whose bytecode, imports, types or kernels have changed since.
_OF_ANOTHER_RELEASE = re.compile(
    r"version mismatch|import function \S+ signature mismatch|unsupported cconv version"
    r"|no function `\S+` exported by module `(hal|io_parameters)`|no type registered with name '!?(hal|vm)\."
    r"|required module features \[(?!EXT_)|(unrecognized|unhandled( ext \w+)?) opcode"
    r"|executable does not support this version|executable version \d+ not compatible"
)


def explain(
    text: str, doing: str, default: type[Error], sizes: Sequence[int] = (), /, **by_status: type[Error]
) -> Error:
    """`sizes` are those that failed a check, for which its message has question marks."""
    match = _STATUS.search(text)
    status, detail = (match[1], (match[2] or match[1]).rstrip("; ")) if match else ("", text.strip())
    if _OF_ANOTHER_RELEASE.search(detail):
        cause = "the module was compiled by another release of IREE than the device runs"
        return OtherIreeReleaseError(f"{doing}: {cause} ({detail[:600]})")
    return by_status.get(status, default)(f"{doing}: {with_failed_sizes(detail, sizes)[:600]}")
