import hashlib
import os
from contextlib import ExitStack

import numpy as np
import pytest
import safetensors.numpy

import boardrun
from boardrun_agent.storage.store import Store
from support.agents import running_agent
from support.modules import FOUR, WEIGHTED
from support.relay import Relay


def put(store, content, pins=None, digest=None):
    digest = digest or hashlib.sha256(content).hexdigest()
    with ExitStack() as briefly:
        store.put(digest, len(content), [memoryview(content)], pins or briefly)
    return digest


def has(store, content):
    with ExitStack() as pins:
        return store.pin(hashlib.sha256(content).hexdigest(), len(content), pins) is not None


def test_the_least_recently_used_goes_first(tmp_path):
    (tmp_path / "notes.txt").write_bytes(bytes(100))
    store = Store(tmp_path, 30)
    a, b, c, d = (bytes([n]) * 10 for n in range(4))
    for content in (a, b, c):
        put(store, content)
    assert has(store, a)
    put(store, d)
    assert [has(store, content) for content in (a, b, c, d)] == [True, False, True, True]
    assert (tmp_path / "notes.txt").exists()


def test_other_users_cannot_read_a_model_in_a_folder_that_is_open_to_them(tmp_path):
    tmp_path.chmod(0o755)
    digest = put(Store(tmp_path, 30), b"weights")
    assert (tmp_path / digest).stat().st_mode & 0o077 == 0


def test_a_file_in_use_stays_even_for_another_agent(tmp_path):
    store, other = Store(tmp_path, 30), Store(tmp_path, 30)
    with ExitStack() as pins:
        put(store, b"a" * 20, pins)
        put(store, b"b" * 5)
        with pytest.raises(boardrun.ModelError, match=r"needs 15 bytes.*room for 10 bytes"):
            put(other, b"c" * 15)
        assert has(store, b"b" * 5)
    put(other, b"c" * 15)
    assert not has(store, b"a" * 20)


def test_a_wrong_hash_or_name_stores_nothing(tmp_path):
    store = Store(tmp_path, 30)
    with pytest.raises(boardrun.ModelError, match="SHA-256"):
        put(store, b"a", digest="0" * 64)
    with pytest.raises(boardrun.InputError, match="hexadecimal"):
        put(store, b"a", digest="../outside")
    assert os.listdir(tmp_path) == []


def test_damaged_and_half_written_files_are_removed(tmp_path):
    (tmp_path / put(Store(tmp_path, 30), b"good")).write_bytes(b"evil")
    (tmp_path / f"partial-{'0' * 32}").write_bytes(b"half")
    assert not has(Store(tmp_path, 30), b"good")
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
def test_a_file_crosses_the_link_once_and_never_past_the_limit(tmp_path):
    def load(padding):
        file = tmp_path / "weights.safetensors"
        safetensors.numpy.save_file({"weights": FOUR, "padding": np.zeros(padding, np.uint8)}, file)
        with boardrun.connect(f"grpc://127.0.0.1:{relay.port}", token=agent.token) as device:
            assert device.load(WEIGHTED, parameters={"model": file}).run(FOUR).outputs[0].tolist() == [1, 4, 9, 16]

    with running_agent(tmp_path, "--store-limit=4") as agent, Relay(agent.port) as relay:
        load(3_000_000)
        assert relay.sent > 3_000_000
        load(3_000_000)
        with pytest.raises(boardrun.ModelError, match="--store-limit"):
            load(5_000_000)
        assert relay.sent < 3_100_000
