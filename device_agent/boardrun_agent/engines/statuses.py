"""Turns the text of an IREE status into one of our errors."""

import re

from boardrun_proto.errors import Error, UnfitModuleError

# "CONTEXT: FILE:LINE: STATUS; DETAIL; ..."
_STATUS = re.compile(r"\b([A-Z][A-Z_]{5,})(?:; (.*?))?(?:; while invoking|; *\n|\n|$)")


def explain(text: str, doing: str, default: type[Error], **by_status: type[Error]) -> Error:
    match = _STATUS.search(text)
    status, detail = (match[1], match[2] or match[1]) if match else ("", text.strip())
    kind = UnfitModuleError if "version mismatch" in detail else by_status.get(status, default)
    return kind(f"{doing}: {detail[:600]}")
