"""Runs a model in NumPy."""

import json

from boardrun.formats.graph import Graph, Node
from boardrun.results.verification import Layer


class Framework:
    name = "NumPy"
    opinions = ()
    graph = Graph([Node(Layer("only", "Affine"), ("x",), ("y",))], ("x",), ("y",))

    def __init__(self, path, function):
        self._model = json.loads(path.read_text())

    def run(self, part, calls, opinion):
        return [[self._model["scale"] * x + self._model["offset"]] for (x,) in calls]

    def write(self, path, part, values, fixed):
        path.write_text(json.dumps(self._model))
