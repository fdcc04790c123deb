"""Compares arrays bit for bit."""


def assert_same(actual, expected):
    assert [(a.dtype, a.shape, a.tobytes()) for a in actual] == [(e.dtype, e.shape, e.tobytes()) for e in expected]
