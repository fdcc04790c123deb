"""The one way in which the bytes of a user's file become text."""

import json

# From the first four bytes, it tells UTF-8, UTF-16 and UTF-32 apart, with or without a byte-order mark.
text_encoding = json.detect_encoding


def decode_text(content: bytes | bytearray, errors: str = "strict") -> str:
    """Returns the text without a byte-order mark. `errors` is as for `bytes.decode`."""
    return content.decode(text_encoding(content), errors)
