"""The flags that are better than IREE's own for a kind of core and a kind of model."""

from collections.abc import Collection, Iterable, Sequence

from boardrun.compiler.formats import SourceLayer


def default_flags(flags: Sequence[str], layers: Iterable[SourceLayer], types: Collection[str]) -> list[str]:
    return []
