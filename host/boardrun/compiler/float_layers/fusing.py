"""Grows a kernel's formula over the operations that follow its first one, such as a bias, an activation and a sum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from boardrun.compiler.float_layers.bodies import UnsupportedError, extreme, translate
from boardrun.compiler.float_layers.constants import number_of
from boardrun.compiler.float_layers.domains import Domain, Places
from boardrun.compiler.float_layers.nests import Nest, is_float_tensor, read_nest
from boardrun.compiler.float_layers.symbols import Symbols
from boardrun.compiler.float_layers.views import RESHAPES, View, along_indices, in_loops, reshaped, view_of
from boardrun.compiler.ir_repairs.loops import as_size
from boardrun.kernels.floats.formulas import Access, Apply, Fold, Formula, Number, accesses_of, parts_of
from boardrun.kernels.floats.sizes import Size, product
from boardrun.kernels.floats.walks import Walk, dense_walks, length

_MOST_PARTS = 96  # of a formula
_MOST_TENSORS = 12  # that a formula reads. IREE allows a launch 32.
OUTPUT = "output"  # stands for the tensor that a kernel writes


class _Member(NamedTuple):
    formula: Formula
    places: Places


@dataclass(frozen=True)
class Fused:
    """Operations of which only the last has a result that anything else reads."""

    operations: Sequence[Any]
    shapes: Mapping[Any, list[Size]]  # of all their results
    result: Any
    formula: Formula
    order: tuple[int, ...]  # in which the kernel stores the result's axes
    output: Access


class Fusion:
    def __init__(self, domain: Domain, waiting: Mapping[Any, int], symbols: Symbols, *, may_fold: bool) -> None:
        """`waiting` numbers the values whose makers have not been looked at yet. Their stored order is still open."""
        self._domain = domain
        self._waiting = waiting
        self._symbols = symbols
        self._may_fold = may_fold
        self._members: dict[Any, _Member] = {}
        self._operations: list[Any] = []

    def start_with(self, nest: Nest, places: Places, formula: Formula | None = None) -> Fused:
        """Returns the longest run that can be one kernel. Without a formula, the nest is itself translated."""
        self._add_nest(nest, places, formula)
        best = self._fused(nest.result)
        try:
            while user := self._next_user():
                result = self._add(user)
                if self._is_closed(result) and (fused := self._fused(result)):
                    best = fused
        except UnsupportedError:
            pass
        if best is None:
            raise UnsupportedError
        return best

    def _users(self, value: Any) -> list[Any]:
        users = (use.owner.operation for use in value.uses)
        return [user for user in users if not asks_for_size(user) and user not in self._operations]

    def _next_user(self) -> Any:
        users = [user for value in self._members for user in self._users(value)]
        first = self._operations[-1]
        if not all(user.results and user.results[0] in self._waiting and user.block == first.block for user in users):
            return None
        return min(users, key=lambda user: self._waiting[user.results[0]], default=None)

    def _is_closed(self, result: Any) -> bool:
        return not any(self._users(value) for value in self._members if value != result)

    def _add(self, operation: Any) -> Any:
        """Returns the operation's result."""
        if operation.name in RESHAPES:
            member = self._members[operation.operands[0]]
            places = reshaped(member.places, operation, self._symbols)
            if places is None:
                raise UnsupportedError
            self._members[operation.result] = _Member(member.formula, places)
            self._operations.append(operation)
            return operation.result
        nest = read_nest(operation, self._symbols)
        if nest is None or operation.operands[nest.start] in self._members:
            raise UnsupportedError
        self._add_nest(nest, self._places_of_loops(nest))
        return nest.result

    def _add_nest(self, nest: Nest, places: Places, formula: Formula | None = None) -> None:
        formula = formula or self._translate(nest, places)
        if len(list(parts_of(formula))) > _MOST_PARTS or len(accesses_of(formula)) > _MOST_TENSORS:
            raise UnsupportedError
        self._members[nest.result] = _Member(formula, along_indices(places, nest.result_indices))
        self._operations.append(nest.operation)

    def _places_of_loops(self, nest: Nest) -> Places:
        """The operands that the kernel computes tell them. Any loops that they leave must be the channels."""
        places: dict[int, Walk] = {}
        for operand, indices in zip(nest.inputs, nest.indices, strict=False):
            if operand not in self._members:
                continue
            for walk, index in zip(self._members[operand].places, indices, strict=True):
                if not walk:
                    continue
                if index.loop is None or index.loop in (other.loop for other in indices if other is not index):
                    raise UnsupportedError
                if places.setdefault(index.loop, walk) != walk:
                    raise UnsupportedError
        left = [loop for loop, size in enumerate(nest.sizes) if size != 1 and loop not in places]
        if left:
            sizes = [nest.sizes[loop] for loop in left]
            if product(sizes) != self._domain.channels:
                raise UnsupportedError
            places |= zip(left, dense_walks(sizes), strict=True)
        all_places = tuple(places.get(loop, ()) for loop in range(len(nest.sizes)))
        if not (self._domain.has_channels(all_places) or self._domain.is_one_for_each_pixel(all_places)):
            raise UnsupportedError
        return all_places

    def _translate(self, nest: Nest, places: Places) -> Formula:
        def element(number: int) -> Formula:
            return self._element(nest, number, places)

        fold = nest.fold()
        if fold is None and not nest.folded_loops:
            return translate(nest, nest.yielded, element)
        kept_places = tuple(places[loop] for loop in nest.kept_loops)
        start = number_of(nest.operation.operands[nest.start])
        if not (fold and self._may_fold) or start is None or not self._domain.is_one_for_each_pixel(kept_places):
            raise UnsupportedError
        if not self._domain.has_channels(places):
            raise UnsupportedError
        operation, term = fold
        folded = Fold(operation, translate(nest, term, element))
        if operation == "add":
            return Apply("add", (folded, Number(start))) if start else folded
        return extreme(operation, folded, Number(start))

    def _element(self, nest: Nest, number: int, places: Places) -> Formula:
        operand = nest.inputs[number]
        if operand in self._members:
            return self._members[operand].formula
        if not is_float_tensor(operand):
            raise UnsupportedError
        view = view_of(operand, self._symbols)
        is_open = view.stored in self._waiting and number_of(view.stored) is None
        if is_open or view.stored in self._members:
            raise UnsupportedError
        return self._domain.element(in_loops(view, nest.indices[number], nest.sizes), places)

    def _fused(self, result: Any) -> Fused | None:
        """Stores the result as it is if its channels then lie side by side, and otherwise with their axis last."""
        member = self._members[result]
        shapes = {value: list(map(length, each.places)) for value, each in self._members.items()}
        shape = shapes[result]
        axes = tuple(range(len(shape)))
        innermost = [axis for axis in axes if member.places[axis] and member.places[axis][-1].stride == 1]
        for order in (axes, (*(axis for axis in axes if axis not in innermost), *innermost)):
            walks = dict(zip(order, dense_walks([shape[axis] for axis in order]), strict=True))
            try:
                output = self._domain.access(View(OUTPUT, 0, tuple(walks[axis] for axis in axes)), member.places)
            except UnsupportedError:
                continue
            return Fused(list(self._operations), shapes, result, member.formula, order, output)
        return None


def asks_for_size(operation: Any) -> bool:
    return operation.name == "tensor.dim" and isinstance(as_size(operation.operands[1]), int)
