"""Finds things in the JSON of an exported program. `torch/_export/serde/schema.py` defines it."""

from collections.abc import Iterator
from typing import Any

Json = Any
# These hold objects whose keys the file chooses.
_TABLES = (
    *("tensor_values", "sym_int_values", "sym_float_values", "sym_bool_values", "custom_obj_values"),
    *("metadata", "as_string_to_argument"),
)


def tagged(union: Json) -> tuple[str, Json]:
    """Returns the kind and the content of a value such as {"as_int": 3}."""
    ((kind, content),) = union.items()
    return kind, content


def objects(value: Json) -> Iterator[dict[str, Json]]:
    """Yields every object in the value whose keys are the schema's, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from objects(item)
    elif isinstance(value, dict):
        yield value
        for key, child in value.items():
            yield from objects(list(child.values()) if key in _TABLES else child)


def all_nodes(graph: Json) -> list[Json]:
    """Returns the nodes of a graph, each before those of its branches or its body."""
    return [each for each in objects(graph) if "target" in each]


def arguments(node: Json) -> dict[str, Json]:
    """Returns a node's arguments by name, without those that are None or were left to their defaults."""
    return {each["name"]: tagged(each["arg"])[1] for each in node["inputs"] if "as_none" not in each["arg"]}
