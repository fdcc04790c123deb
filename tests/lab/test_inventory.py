"""Names, tags and `boardrun devices`."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import boardrun
from boardrun.links.inventory import read_inventory
from support import wait_until
from support.commands import cli
from support.ssh_servers import free_port

pytestmark = pytest.mark.slow


def holders(boards):
    return [bool(board.info().holder) for board in boards]


def test_a_name_works_wherever_an_address_does(boards, monkeypatch):
    monkeypatch.setenv("BOARDRUN_DEVICE", "board1")
    with boardrun.connect():
        assert holders(boards) == [False, True]
        assert "held by" in cli("info", "-d", "board1").stdout
        assert boardrun.info("tag:shelf").holder is None


def test_a_tag_takes_the_first_free_board_and_then_waits_its_turn_for_any(boards):
    with ThreadPoolExecutor() as threads, boardrun.connect("tag:shelf"), boardrun.connect("tag:shelf") as second:
        assert holders(boards) == [True, True]
        with pytest.raises(boardrun.BusyError, match=r"(?s)no device of tag:shelf.*held by.*held by"):
            boardrun.connect("tag:shelf", wait=0.1)
        waiters = []
        for count in (1, 2):
            waiters.append(threads.submit(boardrun.connect, "tag:shelf"))
            wait_until(lambda count=count: [board.info().waiting for board in boards] == [count] * 2)
        second.close()
        with waiters[0].result(20):
            wait_until(lambda: [board.info().waiting for board in boards] == [1, 1])
        waiters[1].result(20).close()
    wait_until(lambda: holders(boards) == [False, False])


def test_a_tag_fails_only_if_this_process_holds_all_of_its_boards(boards):
    with boardrun.connect("board0"), ThreadPoolExecutor() as threads:
        with boardrun.connect("tag:shelf"):
            for wanted in ("tag:shelf", "board0", "board1"):
                with pytest.raises(boardrun.BusyError, match="held by this same process") as caught:
                    boardrun.connect(wanted)
                assert str(caught.value).count("close()") == 1

        def hold_until_queued():
            with boardrun.connect("board1"):
                wait_until(lambda: boards[1].info().waiting == 1)

        other_user = threads.submit(hold_until_queued)
        wait_until(lambda: holders(boards) == [True, True])
        boardrun.connect("tag:shelf").close()
        other_user.result()


def test_the_list_of_devices_in_python(boards):
    with boardrun.connect("board1"):
        devices = boardrun.devices()
    assert [(each.name, each.state) for each in devices] == [("board0", "free"), ("board1", "busy")]
    assert [line.split()[0] for line in repr(devices).splitlines()] == ["name", "board0", "board1"]


def test_a_file_as_windows_saves_it_with_a_dead_board(boards):
    text = Path("../boardrun.toml").read_text().replace("token_file=", "token_file=../")
    dead = f'[devices."Zoë\'s pi"]\naddress = "grpc://127.0.0.1:{free_port()}?token_file=../board0/token"\n'
    Path("boardrun.toml").write_text(f'{dead}tags = ["shelf"]\n{text}', encoding="utf-16", newline="\r\n")
    with boardrun.connect("tag:shelf"):
        devices = json.loads(cli("devices", "--json").stdout)["devices"]
        lines = cli("devices").stdout.splitlines()
    assert [(each["name"], each["state"]) for each in devices] == [
        ("Zoë's pi", "unreachable"),
        ("board0", "busy"),
        ("board1", "free"),
    ]
    assert "unreachable: cannot reach" in lines[1]
    assert all(word in lines[2] for word in ("(pid", "since", "0 waiting"))


def test_another_users_file_is_used_only_if_it_is_named(tmp_path, monkeypatch):
    inventory = tmp_path / "boardrun.toml"
    inventory.write_text('devices.theirs.address = "local"')
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    assert list(read_inventory("").entries) == ["theirs"]
    if os.geteuid() == 0:
        os.chown(inventory, 54321, -1)
    else:  # only root can give a file away
        monkeypatch.setattr(os, "geteuid", lambda: 54321)
    with pytest.raises(boardrun.InputError, match=r"belongs to another user.*BOARDRUN_INVENTORY="):
        boardrun.connect("theirs")
    monkeypatch.setenv("BOARDRUN_INVENTORY", "../boardrun.toml")
    assert list(read_inventory("").entries) == ["theirs"]


def test_the_users_config_folder_comes_last(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with pytest.raises(boardrun.InputError, match=r"unknown device 'rpi5'.*ssh://.*no boardrun.toml"):
        boardrun.connect("rpi5")
    (tmp_path / "config/boardrun").mkdir(parents=True)
    (tmp_path / "config/boardrun/boardrun.toml").write_text('devices.here = {address = "local", tags = ["x"]}')
    with pytest.raises(boardrun.InputError, match=r"unknown device 'tag:y'.* has tag:x"):
        boardrun.connect("tag:y")
    assert boardrun.info("here").engine == "native"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[devices.a]\nadress = "local"', 'devices.a: unknown key "adress"'),
        ('[devices.a]\naddress = "b"', "devices.a.address: expected an address"),
        ('[devices.a]\naddress = "local"\ntags = "x"', "devices.a.tags: expected a list"),
        ('[devices.local]\naddress = "local"', 'other than "local"'),
        ('[devices.a]\raddress = "local"', "ends in CR alone"),
        ('[devices.a]\naddress =\xa0"local"', "only looks like a space"),
        ('[devices.a]\naddress = "grpc://b:1?token=hunter2"', "a token does not belong"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    Path("boardrun.toml").write_text(text)
    error = cli("devices", status=2).stderr
    assert (message in error, "boardrun.toml" in error, "hunter2" in error) == (True, True, False)
