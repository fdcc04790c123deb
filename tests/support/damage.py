"""Damaged input for parsers, and how much of it to try."""

import contextlib
import tracemalloc

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

_EDGES = [b"\0", b"\xff", b"\x80", b"\0\0\0\0", b"\xff\xff\xff\x7f", b"\xff" * 4, b"\xff" * 8, b"\0\0\0\x40"]
_WORDS = [b"-1", b"1e999", b"NaN", b"null", b"true", b"[]", b"{}", b'"\\ud800"', b"9" * 30, b"[" * 3000, b"\n"]
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["overwrite"] * 5 + ["insert", "delete", "cut"]),
        st.randoms(use_true_random=True),  # Hypothesis's own numbers would crowd at the start of the file
        st.one_of(st.sampled_from(_EDGES), st.sampled_from(_WORDS), st.binary(min_size=1, max_size=4)),
    ),
    min_size=1,
    max_size=3,
)
_LEAVES = st.sampled_from([None, True, -1, 0, 4, 1.5, 2**63, 2**64, 10**400, float("nan"), "", "n", "int8", "\ud800"])
JSON = st.one_of(_LEAVES, st.lists(_LEAVES, max_size=2), st.dictionaries(st.sampled_from(["name", "x"]), _LEAVES))
QUICK_AND_LONG = pytest.mark.parametrize(
    "effort", [pytest.param(1, id="quick", marks=pytest.mark.slow), pytest.param(4, id="long", marks=pytest.mark.long)]
)


def for_all(examples, *strategies):
    """Runs the function that it decorates, at once."""
    options = settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    return lambda check: options(given(*strategies)(check))()


def damaged(content, edits):
    content = bytearray(content)
    for kind, random, noise in edits:
        at = random.randrange(len(content) + 1)
        end = {"insert": at, "cut": len(content)}.get(kind, at + len(noise))
        content[at:end] = noise if kind in ("overwrite", "insert") else b""
    return bytes(content)


def with_one_value(tree, random, value):
    """A copy of a JSON tree, with `value` in place of one node."""
    if not (isinstance(tree, dict | list | tuple) and tree) or random.random() < 0.1:
        return value
    copy = dict(tree) if isinstance(tree, dict) else list(tree)
    key = random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[key] = with_one_value(copy[key], random, value)
    return copy


@contextlib.contextmanager
def in_bounded_memory(megabytes=16):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()
