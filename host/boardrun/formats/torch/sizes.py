"""The dynamic sizes of a program's inputs, and the conditions under which its graph is right.

A graph has only the path that its example took through the module, so other sizes could give a wrong answer.
The file does not keep the names of `torch.export.Dim`. So a size is named after its first place, as in `x.0`.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from boardrun.formats.torch.documents import Json, tagged
from boardrun.formats.torch.formulas import evaluate, from_guard, from_sympy, names_in, substituted
from boardrun_proto.errors import ModelError

# The tracer assumes that a size is at least 2, but PyTorch lets a call have 0 or 1 then.
_ASSUMED_LEAST = 2


class DynamicSizes:
    """An input that is a whole number counts as a size too, under its own name."""

    def __init__(self) -> None:
        self.example: dict[str, int] = {}  # the value of each in the inputs that the program was exported with
        self.conditions: list[ast.expr] = []  # on their names
        self._formulas: dict[str, ast.expr] = {}  # each in the tracer's symbols
        self._names: dict[str, str] = {}  # by the text of the formula
        self._places: dict[tuple[str, int | None], int | str] = {}

    def add(self, input_name: str, axis: int, size: Json) -> int | str:
        """Notes one size of a tensor, and returns its value or its name."""
        kind, content = tagged(size)
        found: int | str
        if kind == "as_int":
            found = int(content)
        elif not names_in(formula := from_sympy(content["expr_str"])):
            found = int(evaluate(formula, {}))
        else:
            found = self._names.setdefault(content["expr_str"], f"{input_name}.{axis}")
            self._formulas[found] = formula
            self.example[found] = int(content["hint"]["as_int"])
        self._places[input_name, axis] = found
        return found

    def add_number(self, name: str, number: Json) -> None:
        """Notes an input that is a whole number. The export may have tied it to a size, or to one value."""
        kind, content = tagged(number)
        self._formulas[name] = ast.Constant(content) if kind == "as_int" else from_sympy(content["expr_str"])
        self.example[name] = int(content if kind == "as_int" else content["hint"]["as_int"])
        self._places[name, None] = name

    def add_conditions(self, ranges: Mapping[str, Json], guards: Sequence[str]) -> None:
        """Comes after all the sizes. It leaves out a guard on anything else, such as a stride or a constant input."""
        symbols = self._symbols(list(self._formulas))
        candidates = [*self._relations(symbols), *_bounds(ranges, symbols)]
        candidates += [from_guard(guard, self._size_at) for guard in guards]
        kept = {}
        for condition in candidates:
            with suppress(ValueError, ZeroDivisionError):
                if names_in(condition) and evaluate(condition, self.example):
                    kept[ast.unparse(condition)] = condition
        self.conditions = list(kept.values())

    def implied_by(self, fixed: Mapping[str, int]) -> dict[str, int]:
        """Returns those sizes, and each that follows from them."""
        symbols = {symbol: evaluate(formula, fixed) for symbol, formula in self._symbols(list(fixed)).items()}
        known = (name for name, formula in self._formulas.items() if names_in(formula) <= symbols.keys())
        return {name: evaluate(self._formulas[name], symbols) for name in known} | dict(fixed)

    def example_with(self, fixed: Mapping[str, int]) -> dict[str, int]:
        """Returns a value for every size, which is the example's where it does not depend on those that are fixed."""
        symbols = {}
        for values in (self.example, fixed):
            symbols |= {symbol: evaluate(formula, values) for symbol, formula in self._symbols(list(values)).items()}
        known = (name for name, formula in self._formulas.items() if names_in(formula) <= symbols.keys())
        return self.example | {name: evaluate(self._formulas[name], symbols) for name in known} | dict(fixed)

    def check(self, values: Mapping[str, int]) -> None:
        """Raises if these sizes break a condition. They need not be all."""
        for condition in self.conditions:
            names = names_in(condition)
            if names <= values.keys() and not evaluate(condition, values):
                found = ", ".join(f"{name} = {values[name]}" for name in sorted(names))
                raise ModelError(f"expected {describe_condition(condition)}, got {found}")

    def _size_at(self, input_name: str, axis: int | None) -> ast.expr | None:
        size = self._places.get((input_name, axis))
        if size is None:
            return None
        return ast.Name(size) if isinstance(size, str) else ast.Constant(size)

    def _symbols(self, names: Sequence[str]) -> dict[str, ast.expr]:
        """Solves for each symbol that those sizes tell. A derived `Dim` is a multiple of one, plus a number."""
        solved: dict[str, ast.expr] = {}
        for name in sorted(names, key=lambda each: not isinstance(self._formulas[each], ast.Name)):
            formula = self._formulas[name]
            if len(names_in(formula)) != 1 or names_in(formula) <= solved.keys():
                continue
            (symbol,) = names_in(formula)
            offset, first, second = (evaluate(formula, {symbol: value}) for value in range(3))
            factor = first - offset
            if factor > 0 and second - first == factor:
                solution: ast.expr = ast.Name(name)
                if offset:
                    solution = ast.BinOp(solution, ast.Sub(), ast.Constant(offset))
                if factor > 1:
                    solution = ast.BinOp(solution, ast.FloorDiv(), ast.Constant(factor))
                solved[symbol] = solution
        return solved

    def _relations(self, symbols: Mapping[str, ast.expr]) -> Iterator[ast.expr]:
        for name, formula in self._formulas.items():
            in_sizes = substituted(formula, symbols)
            if ast.unparse(in_sizes) != name:
                yield ast.Compare(ast.Name(name), [ast.Eq()], [in_sizes])


def describe_condition(condition: ast.expr) -> str:
    return f"sizes with {ast.unparse(condition)}, as the program was exported"


def _bounds(ranges: Mapping[str, Json], symbols: Mapping[str, ast.expr]) -> Iterator[ast.expr]:
    for text, bounds in ranges.items():
        size = substituted(from_sympy(text), symbols)
        if text in symbols and (bounds["min_val"] or 0) > _ASSUMED_LEAST:
            yield ast.Compare(size, [ast.GtE()], [ast.Constant(bounds["min_val"])])
        if bounds["max_val"] is not None:
            yield ast.Compare(size, [ast.LtE()], [ast.Constant(bounds["max_val"])])
