"""TFLite operators that run other subgraphs."""

import copy

import numpy as np

from sweep.drawing import family
from sweep.tflite_models import FAMILIES, Value
from sweep.tflite_plain import ALL

SHAPE = (3, 37)
# Each call shifts these by one place, and its conditions are the first two. So the calls go every way.
FLAGS = np.array([True, True, False, False, True])


class Body:
    """Writes the open subgraph. A new tensor is like `x`, unless another is named."""

    def __init__(self, g, x):
        self.g = g
        self.writer = g.writer
        self.x = x
        self.template = self.writer.stored(x.index)
        self.pending = []  # the subgraphs after the first, as functions that write them
        g.add_subgraphs = self._add_subgraphs
        g.calls = len(FLAGS)

    def like(self, template=None, factor=1):
        """Returns a new tensor. A quantized one has `factor` times the range."""
        stored = copy.deepcopy(template or self.template)
        stored.buffer = 0
        if stored.quantization:
            stored.quantization.scale = [scale * factor for scale in stored.quantization.scale]
        return self.writer.add(stored)

    def constant(self, shape=SHAPE[1:]):
        return self.g.constant(self.g.values(shape, self.g.dtype, -3), self.x).index

    def apply(self, name, *inputs, factor=1):
        output = self.like(factor=factor)
        more = {"potScaleInt16": False} if name in ("ADD", "SUB") else {}
        self.writer.operator(
            name, list(inputs), [output], name.title() if name in ("ADD", "SUB", "MUL") else None, **more
        )
        return output

    def subgraph(self, arguments, write):
        """Returns the number of a subgraph, whose outputs are those of `write(body, *parameters)`."""
        templates = [copy.copy(self.writer.stored(index)) for index in arguments]

        def add():
            parameters = [self.like(template) for template in templates]
            self.writer.end_graph(parameters, write(self, *parameters))

        self.pending.append(add)
        return len(self.pending)

    def branch(self, condition, arguments, then, otherwise, count=1):
        outputs = [self.like() for _ in range(count)]
        numbers = {"thenSubgraphIndex": self.subgraph(arguments, then)}
        numbers["elseSubgraphIndex"] = self.subgraph(arguments, otherwise)
        self.writer.operator("IF", [condition, *arguments], outputs, "If", **numbers)
        return outputs

    def composite(self, number, arguments, count=1):
        outputs = [self.like() for _ in range(count)]
        options = {"decompositionSubgraphIndex": number, "compositeAttributes": [0, 0, 1]}
        self.writer.operator("STABLEHLO_COMPOSITE", arguments, outputs, "StableHLOComposite", name="block", **options)
        return outputs

    def loop(self, arguments, step):
        """Runs `step(body, *arguments)` three times."""

        def condition(body, count, *_):
            goes_on = body.writer.tensor("goes on", [], "bool")
            body.writer.operator("LESS", [count, body.g.constant(3).index], [goes_on])
            return [goes_on]

        def counted(body, count, *carried):
            following = body.writer.tensor("count", [], "int32")
            body.writer.operator("ADD", [count, body.g.constant(1).index], [following], "Add")
            return [following, *step(body, *carried)]

        inputs = [self.g.constant(0).index, *arguments]
        outputs = [self.like(self.writer.stored(index)) for index in inputs]
        numbers = {"condSubgraphIndex": self.subgraph(inputs, condition)}
        numbers["bodySubgraphIndex"] = self.subgraph(inputs, counted)
        self.writer.operator("WHILE", inputs, outputs, "While", **numbers)
        return outputs[1:]

    def conditions(self):
        """Returns two, of a rank that is drawn."""
        flags = self.g.given(FLAGS)
        shape = self.g.pick([], [1], [1, 1])
        conditions = []
        for place in range(2):
            conditions.append(self.writer.tensor(f"condition {place}", shape, "bool"))
            index = self.g.constant(np.full(shape, place, np.int32))
            self.writer.operator("GATHER", [flags.index, index.index], conditions[-1:], "Gather")
        return conditions

    def handle(self, name):
        handle = self.writer.tensor(name, [], "resource")
        self.writer.operator("VAR_HANDLE", [], [handle], "VarHandle", sharedName=name, container="")
        return handle

    def declare(self, *names):
        """Gives each of those variables a first value."""

        def initialize(body):
            for name in names:
                body.assign(body.handle(name), body.constant(SHAPE))
            return []

        self.writer.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=self.subgraph([], initialize))

    def read(self, handle):
        return self.apply("READ_VARIABLE", handle)

    def assign(self, handle, value):
        self.writer.operator("ASSIGN_VARIABLE", [handle, value], [])

    def returned(self, indices):
        self.g.made += [(f"returned {index}", index) for index in indices]
        return [Value(index, self.x.shape, self.x.scale, self.x.zero_point) for index in indices]

    def _add_subgraphs(self):
        for add in self.pending:  # which grows, if one has subgraphs of its own
            add()


def start(g, batch=True):
    """Returns the first subgraph, and two inputs."""
    x = g.input(SHAPE, -9, batch=batch)
    return Body(g, x), x.index, g.input(SHAPE, -3, like=x, batch=batch).index


@family(FAMILIES, "IF", f"{ALL} int32", 2)
def branches(g):
    """A branch may return an argument or a constant. The inputs are still needed afterwards."""

    def then(body, x, y, weights):
        total = body.apply("ADD", body.apply("MUL", y, weights, factor=2), x)
        return [total, body.apply("MINIMUM", total, x), y]

    def otherwise(body, x, y, weights):
        return [body.apply("SUB", x, weights), x, body.apply("MAXIMUM", x, y) if g.is_dynamic else body.constant(SHAPE)]

    main, x, y = start(g)
    results = main.branch(main.conditions()[0], [x, y, main.constant()], then, otherwise, 3)
    return main.returned([*results, main.apply("MAXIMUM", results[1], y)])


@family(FAMILIES, "IF", "float32 int8", 2)
def nested_branches(g):
    """One branch has a loop, which itself branches."""

    def choose(body, condition, x, y):
        return body.branch(
            condition, [x, y], lambda b, x, y: [b.apply("MAXIMUM", x, y)], lambda b, x, y: [b.apply("SUB", x, y)]
        )

    def repeat(body, condition, x, y):
        return body.loop([condition, x, y], lambda b, condition, x, y: [condition, y, *choose(b, condition, x, y)])[2:]

    main, x, y = start(g)
    outer, inner = main.conditions()
    return main.returned(main.branch(outer, [inner, x, y], choose, repeat))


@family(FAMILIES, "IF", "float32 int32", 2)
def branches_of_two_sizes(g):
    def rows(count):
        def write(body, x):
            part = body.like()
            body.writer.stored(part).shape = [count, SHAPE[1]]
            body.writer.operator("GATHER", [x, g.constant([2, 0][:count]).index], [part], "Gather")
            return [part]

        return write

    main, x, _ = start(g, batch=False)
    (result,) = main.branch(g.given(np.array(g.flag(), bool)).index, [x], rows(1), rows(2))
    g.calls = 1
    g.writer.stored(result).shapeSignature = [-1, SHAPE[1]]
    return main.returned([result])


@family(FAMILIES, "IF", "float32 int8 uint8 int32", 2)
def branches_with_state(g):
    """Each branch assigns one variable and reads the other. The handles are passed in, or made inside."""
    is_passed = g.flag()

    def update(assigned, read):
        def write(body, x, *passed):
            handles = passed or [body.handle(name) for name in "ab"]
            body.assign(
                handles[assigned], body.apply("MAXIMUM" if assigned else "MINIMUM", x, body.read(handles[assigned]))
            )
            return [body.read(handles[read])]

        return write

    main, x, _ = start(g, batch=False)
    main.declare("a", "b")
    handles = [main.handle(name) for name in "ab"]
    before = main.read(handles[0])
    results = main.branch(main.conditions()[0], [x, *handles * is_passed], update(0, 1), update(1, 0))
    return main.returned([before, *results, *map(main.read, handles)])


@family(FAMILIES, "IF", "float32", 2)
def branch_without_outputs(g):
    """It only assigns a variable, or does nothing."""

    def assign(body, x):
        body.assign(body.handle("a"), x if is_computed else body.constant(SHAPE))
        return []

    is_computed = g.flag()
    main, x, y = start(g, batch=False)
    main.declare("a")
    main.branch(main.conditions()[1], [x], lambda body, x: [], assign, 0)
    return main.returned([main.apply("ADD", main.read(main.handle("a")), y)])


@family(FAMILIES, "IF", "float32 int8", 2)
def branch_that_shifts_a_buffer(g):
    """As in a streaming model, the oldest row of a variable makes room for a new one. It may be in a composite."""

    def rows(body, x, start, count):
        part = body.like()
        body.writer.stored(part).shape = [count, SHAPE[1]]
        place = g.constant([start, 0]).index, g.constant([count, SHAPE[1]]).index
        body.writer.operator("SLICE", [x, *place], [part], "Slice")
        return part

    def shift(body, x):
        handle = body.handle("a")
        earlier = body.read(handle)
        later = body.like()
        parts = [rows(body, earlier, 1, 2), rows(body, x, 0, 1)]
        body.writer.operator("CONCATENATION", parts if is_forward else parts[::-1], [later], "Concatenation")
        body.assign(handle, later)
        return [earlier]

    def choose(body, condition, x):
        return body.branch(condition, [x], shift, lambda body, x: [x])

    is_forward = g.flag()
    main, x, _ = start(g, batch=False)
    main.declare("a")
    arguments = [main.conditions()[0], x]
    results = main.composite(main.subgraph(arguments, choose), arguments) if g.flag() else choose(main, *arguments)
    return main.returned([*results, main.read(main.handle("a"))])


@family(FAMILIES, "IF STABLEHLO_COMPOSITE", "8x4 hybrid4")
def passed_narrow_weights(g):
    """The weights of a layer in a subgraph are among its arguments."""

    def write(body, x, weights):
        g.packed.append((body.writer.stored(weights), None, None))
        y = body.like(factor=16)
        body.writer.operator("FULLY_CONNECTED", [x, weights, -1], [y], "FullyConnected")
        return [y]

    main, x, _ = start(g)
    g.slack = 0.03 * (g.type == "hybrid")  # LiteRT quantizes the input too
    arguments = [x, g.weights((SHAPE[1], SHAPE[1]), 0).index]
    if g.operator == "IF":
        return main.returned(main.branch(main.conditions()[0], arguments, write, lambda body, x, weights: [x]))
    return main.returned(main.composite(main.subgraph(arguments, write), arguments))


@family(FAMILIES, "WHILE", "float32 int8 uint8", 1)
def loop_with_state(g):
    """It carries the handle of a variable, which a branch inside it assigns."""

    def swap(body, handle, x):
        earlier = body.read(handle)
        body.assign(handle, body.apply("MAXIMUM", earlier, x))
        return [body.apply("MINIMUM", earlier, x)]

    def step(body, condition, handle, x):
        return [condition, handle, *body.branch(condition, [handle, x], swap, lambda b, handle, x: [x])]

    main, x, _ = start(g, batch=False)
    main.declare("a")
    _, handle, last = main.loop([main.conditions()[0], main.handle("a"), x], step)
    return main.returned([last, main.read(handle)])


@family(FAMILIES, "STABLEHLO_CASE", "float32 int8")
def cases(g):
    """An index that is out of range means the last branch."""
    main, x, y = start(g)
    index = g.writer.tensor("index", [], "int32")
    g.writer.operator("GATHER", [g.given(np.int32([0, 1, 2, -1, 7])).index, g.constant(0).index], [index], "Gather")
    numbers = [
        main.subgraph([x, y], lambda b, x, y, name=name: [b.apply(name, x, y)]) for name in ("ADD", "SUB", "MAXIMUM")
    ]
    output = main.like()
    g.writer.operator(g.operator, [index, x, y], [output], "StablehloCase", branchSubgraphIndices=numbers)
    return main.returned([output])


@family(FAMILIES, "STABLEHLO_COMPOSITE", f"{ALL} int32", 2)
def composites(g):
    """A block is used twice, with other weights, inside another. That also returns one of its inputs."""

    def block(body, x, weights):
        return [body.apply("ADD", body.apply("MUL", x, weights, factor=2), x)]

    def pair(body, x, y):
        weights = body.constant(), body.constant()
        number = body.subgraph([x, weights[0]], block)
        (first,) = body.composite(number, [x, weights[0]])
        (second,) = body.composite(number, [y, weights[1]])
        return [first, second, y]

    main, x, y = start(g)
    return main.returned(main.composite(main.subgraph([x, y], pair), [x, y], 3))


@family(FAMILIES, "STABLEHLO_COMPOSITE", "int8 uint8")
def composite_with_other_scales(g):
    """Each side reads the same bytes with its own scale."""
    main, x, y = start(g)
    number = main.subgraph([x, main.like(factor=0.5)], lambda body, x, y: [body.apply("SUB", x, y, factor=2)])
    return main.returned(main.composite(number, [x, y]))


@family(FAMILIES, "WHILE", "float32")
def growing_loop(g):
    """It starts from a fixed size, and each round doubles that."""

    def double(body, x):
        doubled = body.like()
        body.writer.operator("CONCATENATION", [x, body.apply("ADD", x, x)], [doubled], "Concatenation")
        return [doubled]

    g.is_dynamic = True
    main, x, _ = start(g)
    first = main.constant(SHAPE)
    g.writer.stored(first).shapeSignature = [-1, SHAPE[1]]
    (last,) = main.loop([first], double)
    g.writer.stored(first).shapeSignature = None
    return main.returned([last, main.apply("ADD", x, x)])
