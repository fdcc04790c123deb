"""The body of one MLIR function, line by line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from string import Template

from boardrun.rewriting.expansion import MOST_KERNEL_LINES
from boardrun.rewriting.repairs import RefusedError


@dataclass(frozen=True, slots=True)
class Line:
    """An operation, or a line of one. Its tensors stand apart from its text, so that others can take their place.

    `$source` in the text stands for the tensors whose names are in `operands["source"]`.
    """

    text: str
    operands: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __str__(self) -> str:
        if not self.operands:
            return self.text
        return Template(self.text).substitute({role: ", ".join(names) for role, names in self.operands.items()})

    @property
    def used_tensors(self) -> list[str]:
        return [name for names in self.operands.values() for name in names]

    def using(self, substitutes: Mapping[str, str]) -> "Line":
        """Returns the same line, in which each tensor that has a substitute is replaced by it."""
        if not self.operands:
            return self
        operands = {role: [substitutes.get(name, name) for name in names] for role, names in self.operands.items()}
        return replace(self, operands=operands)


class FunctionCode:
    """Collects the lines of a function, and names its values."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._names = count()

    def new_name(self) -> str:
        return f"%v{next(self._names)}"

    def add(self, text: str, **operands: Sequence[str]) -> None:
        """Adds a line as it is. Every tensor that it uses must be among `operands`."""
        self.lines.append(Line(text, operands))

    def write(self, operation: str, **operands: Sequence[str]) -> str:
        """Adds an operation that has one result, and returns the name of that."""
        if len(self.lines) > MOST_KERNEL_LINES:
            raise RefusedError(f"its sizes or options are so large that it needs over {MOST_KERNEL_LINES:,} operations")
        name = self.new_name()
        self.add(f"{name} = {operation}", **operands)
        return name
