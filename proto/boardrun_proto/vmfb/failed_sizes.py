"""How a module that boardrun compiled tells the sizes that failed one of its checks."""

from collections.abc import Sequence

# It takes nothing. It returns how many sizes the last failure had, then those sizes, and then perhaps stale ones.
FAILED_SIZES_FUNCTION = "__failed_sizes"


def with_failed_sizes(message: str, sizes: Sequence[int]) -> str:
    """Puts the sizes in place of the message's last question marks. Earlier ones may be part of a layer's name."""
    start, *pieces = message.rsplit("?", len(sizes))
    if len(pieces) < len(sizes):  # the message was cut short, so its marks cannot be told apart
        return message
    return start + "".join(f"{size}{piece}" for size, piece in zip(sizes, pieces, strict=True))
