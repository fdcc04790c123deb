"""What a family of cases draws its options and values from."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from boardrun.tensors.arrays import integer_range, numpy_dtype

SHAPES = [(7,), (3, 5), (2, 3, 5), (1, 3, 2, 19), (2, 37)]  # odd sizes, and some that overfill a vector


@dataclass
class Case:
    name: str  # enough to make it again, with the seed
    operator: str
    type: str
    suffix: str
    model: bytes
    calls: list  # of (inputs, expected outputs); a model with state has several
    steps: list  # for each output, whether it is quantized
    group: object = None  # cases of one group can share a module
    details: str = ""
    slack: float = 0  # a share of the largest output, where the reference itself rounds more coarsely
    tolerance: tuple = ()  # an atol and an rtol, in place of those of `verify`


@dataclass
class Family:
    operator: str
    types: list
    count: int  # of cases for each type
    make: object = field(repr=False)


def family(table, operators, types, count=1):
    """Registers a function that gets a Draw, and returns a model."""

    def register(make):
        table.extend(Family(operator, types.split(), count, make) for operator in operators.split())
        return make

    return register


class Draw:
    def __init__(self, seed, operator, type_, index, key):
        """`index` counts the cases of the family, over all its types."""
        self.operator, self.type, self.index = operator, type_, index
        self._key, self._picks = [seed, zlib.crc32(key.encode())], 0
        self.random = np.random.default_rng([*self._key, index])

    def pick(self, *options):
        """Successive cases go through all the options before any comes again."""
        self._picks += 1
        round_, place = divmod(self.index, len(options))
        return options[np.random.default_rng([*self._key, self._picks, round_]).permutation(len(options))[place]]

    def flag(self):
        return self.pick(0, 1)

    def shape(self):
        return self.pick(*SHAPES)

    def broadcast_shapes(self):
        return self.pick(*[((2, 37), (2, 37)), ((2, 3, 5), (5,)), ((3, 1, 5), (2, 1)), ((), (3, 7)), ((1, 19), ())])

    def axis(self, rank):
        return int(self.random.integers(-rank, rank))

    def values(self, shape, dtype, scale=3.0, positive=False):
        """With ties, zeros and halves. Integers cover their type's range, unless a `scale` below 0 limits them."""
        if dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if "int" in dtype:
            lowest, highest = integer_range(dtype)
            if scale < 0:
                lowest, highest = max(lowest, int(scale)), min(highest, -int(scale))
            values = self.random.integers(max(lowest, 1) if positive else lowest, highest, shape, dtype, endpoint=True)
        else:
            values = self.random.standard_normal(shape) * abs(scale)
            values = np.where(self.random.random(shape) < 0.25, np.round(values * 2) / 2, values)
            values = np.abs(values) + 0.01 if positive else values
        values = np.array(values, numpy_dtype(dtype))
        if values.size > 4:
            values.flat[1] = values.flat[3] = values.flat[0]
        return values

    def indices(self, shape, size, negative=True, dtype="int64"):
        return np.asarray(self.random.integers(-size if negative else 0, size, shape), dtype)
