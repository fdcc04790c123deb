"""Random functions with state, loops, branches, slices and joins, each in MLIR and in NumPy."""

import itertools
import random

import numpy as np

SIZE = 24
VECTOR = f"tensor<{SIZE}xi32>"
STATES = 3
_MOST_TURNS = 4


class DrawnProgram:
    """It takes two vectors and a count. Each `_draw_` method writes MLIR, and returns the same as a Python function."""

    def __init__(self, seed):
        self._chance = random.Random(seed)
        self._names = (f"%v{number}" for number in itertools.count())
        self._lines = []
        vectors = ["%a", "%b"]
        self._body = self._draw_block(vectors, ["%count"], depth=0, steps=self._chance.randint(3, 9))
        self._results = [vectors[-1], *self._chance.choices(vectors, k=self._chance.randint(0, 2))]
        self.reset()

    def reset(self):
        self._state = {f"@state{n}": np.full(SIZE, n, np.int32) for n in range(STATES)}
        self._state["@state0"] = np.arange(SIZE, dtype=np.int32)

    @property
    def text(self):
        firsts = [list(range(SIZE)), *range(1, STATES)]
        states = [
            f"util.global private mutable @state{n} = dense<{first}> : {VECTOR}" for n, first in enumerate(firsts)
        ]
        types = ", ".join([VECTOR] * len(self._results))
        head = [
            f"func.func @main(%a: {VECTOR}, %b: {VECTOR}, %given: tensor<i32>) -> ({types}) {{",
            *(f"%c{number} = arith.constant {number} : index" for number in range(_MOST_TURNS + 1)),
            f"%three = arith.constant dense<3> : {VECTOR}",
            "%word = tensor.extract %given[] : tensor<i32>",
            "%count = arith.index_cast %word : i32 to index",
        ]
        return "\n".join([*states, *head, *self._lines, f"return {', '.join(self._results)} : {types}", "}"])

    def draw_inputs(self):
        vectors = [np.int32([self._chance.randint(-99, 99) for _ in range(SIZE)]) for _ in range(2)]
        return [*vectors, np.int32(self._chance.randint(0, _MOST_TURNS))]

    def call(self, a, b, count):
        values = {"%a": a, "%b": b, "%count": int(count)} | {f"%c{n}": n for n in range(_MOST_TURNS + 1)}
        self._body(values)
        return [values[name] for name in self._results]

    def _draw_block(self, vectors, indices, depth, steps):
        kinds = [self._draw_mix, self._draw_mix, self._draw_shift, self._draw_move, self._draw_load, self._draw_store]
        if depth < 2:
            kinds += [self._draw_loop, self._draw_branch]
        actions = [self._chance.choice(kinds)(vectors, indices, depth) for _ in range(steps)]
        return lambda values: [action(values) for action in actions]

    def _pick(self, vectors):
        return self._chance.choice(vectors[-3:] if self._chance.random() < 0.6 else vectors)

    def _write(self, text):
        name = next(self._names)
        self._lines.append(f"{name} = {text}")
        return name

    def _draw_mix(self, vectors, indices, depth):
        first, second = self._pick(vectors), self._pick(vectors)
        tripled = self._write(f"arith.muli {first}, %three : {VECTOR}")
        vectors.append(name := self._write(f"arith.addi {tripled}, {second} : {VECTOR}"))
        return lambda values: values.update({name: values[first] * 3 + values[second]})

    def _slice(self, vector, start, size):
        return self._write(f"tensor.extract_slice {vector}[{start}][{size}][1] : {VECTOR} to tensor<{size}xi32>")

    def _draw_shift(self, vectors, indices, depth):
        old, new = self._pick(vectors), self._pick(vectors)
        count = self._chance.choice([1, 8, 16])
        parts = f"{self._slice(old, count, SIZE - count)}, {self._slice(new, 0, count)}"
        types = f"(tensor<{SIZE - count}xi32>, tensor<{count}xi32>) -> {VECTOR}"
        vectors.append(name := self._write(f"tensor.concat dim(0) {parts} : {types}"))
        return lambda values: values.update({name: np.concatenate([values[old][count:], values[new][:count]])})

    def _draw_move(self, vectors, indices, depth):
        source, target = self._pick(vectors), self._pick(vectors)
        start, place = self._chance.choices([*indices, "%c2"], k=2)
        part = self._slice(source, start, 5)
        factor = 1 + (len(self._lines) % 3 == 0)  # a kernel may write its result straight into the target
        if factor == 2:
            part = self._write(f"arith.addi {part}, {part} : tensor<5xi32>")
        text = f"tensor.insert_slice {part} into {target}[{place}][5][1] : tensor<5xi32> into {VECTOR}"
        vectors.append(name := self._write(text))

        def move(values):
            values[name] = values[target].copy()
            values[name][values[place] :][:5] = factor * values[source][values[start] :][:5]

        return move

    def _draw_load(self, vectors, indices, depth):
        state = f"@state{self._chance.randrange(STATES)}"
        vectors.append(name := self._write(f"util.global.load {state} : {VECTOR}"))
        return lambda values: values.update({name: self._state[state]})

    def _draw_store(self, vectors, indices, depth):
        load = self._draw_load(vectors, indices, depth) if depth == 0 else lambda values: None
        state = f"@state{self._chance.randrange(STATES)}"
        vector = self._pick(vectors)
        self._lines.append(f"util.global.store {vector}, {state} : {VECTOR}")
        return lambda values: (load(values), self._state.update({state: values[vector]}))

    def _draw_region(self, vectors, indices, depth, count):
        """Returns its function, and the names of what it yields."""
        body = self._draw_block(vectors, indices, depth + 1, self._chance.randint(1, 3))
        yielded = [self._pick(vectors) for _ in range(count)]
        self._lines.append(f"scf.yield {', '.join(yielded)} : {', '.join([VECTOR] * count)}")
        return body, yielded

    def _draw_loop(self, vectors, indices, depth):
        count = self._chance.randint(1, 3)
        firsts = [self._pick(vectors) for _ in range(count)]
        turn, *names = itertools.islice(self._names, 1 + 2 * count)
        carried, results = names[:count], names[count:]
        end = self._chance.choice([*indices, "%c3"])
        starts = ", ".join(f"{name} = {first}" for name, first in zip(carried, firsts, strict=True))
        types = ", ".join([VECTOR] * count)
        self._lines.append(
            f"{', '.join(results)} = scf.for {turn} = %c0 to {end} step %c1 iter_args({starts}) -> ({types}) {{"
        )
        body, yielded = self._draw_region([*vectors, *carried], [*indices, turn], depth, count)
        self._lines.append("}")
        vectors += results

        def loop(values):
            now = [values[first] for first in firsts]
            for number in range(values[end]):
                values.update(zip([turn, *carried], [number, *now], strict=True))
                body(values)
                now = [values[name] for name in yielded]
            values.update(zip(results, now, strict=True))

        return loop

    def _draw_branch(self, vectors, indices, depth):
        results = list(itertools.islice(self._names, self._chance.randint(1, 2)))
        index = self._chance.choice(indices)
        condition = self._write(f"arith.cmpi ult, {index}, %c2 : index")
        self._lines.append(f"{', '.join(results)} = scf.if {condition} -> ({', '.join([VECTOR] * len(results))}) {{")
        first = self._draw_region(list(vectors), indices, depth, len(results))
        self._lines.append("} else {")
        second = self._draw_region(list(vectors), indices, depth, len(results))
        self._lines.append("}")
        vectors += results

        def branch(values):
            body, yielded = first if values[index] < 2 else second
            body(values)
            values.update(zip(results, [values[name] for name in yielded], strict=True))

        return branch
