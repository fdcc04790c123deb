"""A night's ordinary mishaps: boards that reboot, hang or freeze, a cancelled job, and a full disk."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

import boardrun
from boardrun.lab import recovery
from support import wait_until
from support.agents import running_agent
from support.commands import BOARDRUN
from support.leftovers import processes_with
from support.modules import BASICS, SQUARE, spin
from support.shelf import OUT, SUITE, read_cases, run, shelf, spinning, square, write_suite
from support.ssh_servers import free_port, openssh_server

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def add_to_inventory(line):
    """Of its last board."""
    with open("boardrun.toml", "a") as file:
        file.write(f"{line}\n")


def reported_boards():
    """Each board's state, on which the three reports must agree."""
    states = {each["name"]: each["state"] for each in json.loads((OUT / "results.json").read_text())["boards"]}
    properties = ElementTree.parse(OUT / "junit.xml").findall("testsuite/properties/property")
    assert {each.get("name")[6:]: each.get("value") for each in properties if "board " in each.get("name")} == states
    page = (OUT / "report.html").read_text()
    assert all(f"<b>{name}</b>" in page and f">{state}</b>" in page for name, state in states.items())
    return states


def test_a_board_that_reboots_loses_no_case(tmp_path):
    write_suite(SUITE, [spinning(f"case{n}", 5000) for n in range(6)], devices=["tag:shelf"])
    with shelf(tmp_path, 2) as (board, held), ThreadPoolExecutor() as threads, held.connect():
        running = threads.submit(run)
        wait_until(lambda: board.log.count("loaded") >= 2, 60)
        board.process.kill()
        time.sleep(1.5)
        with running_agent(board.folder, f"--listen={board.target}"):
            assert "6 passed, 0 failed, 0 ended in an error; board0 was recovered" in running.result().stdout
    assert reported_boards() == {"board0": "recovered"}


def test_time_in_a_queue_leaves_a_board_its_time_to_reboot(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(recovery, "REBOOT_SECONDS", 2)
    monkeypatch.setattr(recovery, "_LONGEST_TRY_SECONDS", 0.1)
    write_suite(SUITE, [square("a")], devices=["board0"])
    with shelf(tmp_path, 1) as (board,), ThreadPoolExecutor() as threads, board.connect():
        running = threads.submit(run)
        wait_until(lambda: board.info().waiting, 60)
        time.sleep(2.5)
        board.process.kill()
        wait_until(lambda: "not reached" in caplog.text or running.done())
        with running_agent(board.folder, f"--listen={board.target}"):
            assert "1 passed, 0 failed, 0 ended in an error; board0 was recovered" in running.result().stdout


def test_the_recover_command_brings_a_dead_board_back(tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "REBOOT_SECONDS", 0)
    write_suite(SUITE, [square("a")], devices=["board0"])
    with shelf(tmp_path, 1) as (board,), ThreadPoolExecutor() as threads:
        board.process.kill()
        waiting = ["sh", "-c", 'touch "$0"; until [ -e on ]; do sleep 0.1; done', "power; $(cycle)"]
        add_to_inventory(f"recover = {json.dumps(waiting)}")
        running = threads.submit(run)
        wait_until(Path("power; $(cycle)").exists)
        with running_agent(board.folder, f"--listen={board.target}"):
            Path("on").touch()
            assert "board0: running its recover command" in running.result().stderr
    assert reported_boards() == {"board0": "recovered"}


def test_a_mistake_of_ours_or_another_user_is_no_reason_for_a_power_cycle(tmp_path, monkeypatch):
    monkeypatch.delenv("BOARDRUN_TOKEN", raising=False)
    with shelf(tmp_path, 1) as (board,), board.connect():
        add_to_inventory('recover = ["touch", "cycled"]')
        Path("wrong").touch(0o600)
        Path("wrong").write_text("x" * 43)
        wrong = [f"{board.address}?token_file=wrong", board.address, f"grpcs://{board.target}?token_file=board0/token"]
        for number, address in enumerate(wrong):
            add_to_inventory(f'[devices.wrong{number}]\naddress = "{address}"\nrecover = ["touch", "cycled"]')
            write_suite(SUITE, [square("a")], devices=[f"wrong{number}"])
            run("--wait=3600", status=3)
            assert reported_boards() == {f"wrong{number}": "never reached"}
            shutil.rmtree(OUT)  # a run without results replaces no earlier report
        write_suite(SUITE, [square("a")], devices=["board0"])
        run("--wait=0.1", status=3)
        assert reported_boards() == {"board0": "busy"}
    assert not Path("cycled").exists()


def test_a_dead_reference_that_is_also_a_device_is_recovered_once(monkeypatch):
    monkeypatch.setattr(recovery, "REBOOT_SECONDS", 0)
    write_suite(SUITE, [square("a"), {"name": "b", "model": SQUARE}], devices=["pi"], reference="pi")
    add_to_inventory(f'[devices.pi]\naddress = "ssh://127.0.0.1:{free_port()}"\nrecover = ["sh", "-c", "echo >> runs"]')
    run(status=3)
    assert Path("runs").read_text() == "\n" and len(json.loads((OUT / "results.json").read_text())["boards"]) == 1


def test_a_board_that_is_never_reached_is_reported_though_all_passed(tmp_path):
    write_suite(SUITE, [square("a")], devices=["tag:shelf"])
    with shelf(tmp_path, 1):
        add_to_inventory(f'[devices.gone]\ntags = ["shelf"]\naddress = "ssh://127.0.0.1:{free_port()}"')
        run("--wait=3600")
    assert reported_boards() == {"gone": "never reached"}


@pytest.mark.parametrize("recover", ['"reboot now"', "[]", '[""]', "[1]"])
def test_recover_must_be_a_list_of_words(recover):
    write_suite(SUITE, [square("a")], devices=["pi"])
    add_to_inventory(f'[devices.pi]\naddress = "local"\nrecover = {recover}')
    assert "devices.pi.recover" in run(status=2).stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.long)])
def test_an_interrupted_suite_writes_its_reports(how):
    write_suite(SUITE, [square("quick"), spinning("endless", 2**30), square("last")], devices=["local"])
    with subprocess.Popen([BOARDRUN, "suite", SUITE, "--out", OUT], stderr=subprocess.PIPE, text=True) as process:
        process.stderr.readline()
        process.send_signal(how)
        assert "2 of 3 cases unfinished" in process.stderr.read()
    assert process.returncode == 128 + how
    found = [(case["status"], case["message"][:12]) for case in read_cases(OUT)]
    assert found == [("passed", ""), *2 * [("error", "not finished")]]
    assert len(ElementTree.parse(OUT / "junit.xml").findall(".//error")) == 2
    assert (OUT / "report.html").read_text().count("not finished") == 2


def test_a_full_disk_names_the_file_and_the_way_on(tmp_path):
    write_suite(SUITE, [square("a")], devices=["local"])
    OUT.mkdir()
    (OUT / "finished.jsonl").symlink_to("/dev/full")
    assert "finished.jsonl: No space left on device; once that is mended, --resume" in run(status=2).stderr


@pytest.mark.long
def test_ctrl_c_at_any_moment_of_the_start_prints_no_traceback():
    for tenths in range(1, 16):
        command = [BOARDRUN, "run", BASICS, "--function=spin", f"--input=1xi32={2**30}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
            time.sleep(tenths / 10)
            os.killpg(process.pid, signal.SIGINT)
            assert ("Traceback" in process.stderr.read(), process.wait()) == (False, 130)


@pytest.mark.long
def test_ctrl_c_while_the_agent_is_packed_leaves_no_process(tmp_path):
    def compilers():
        with suppress(psutil.NoSuchProcess):  # one has just ended
            return [each for each in processes_with(tmp_path) if "compileall" in each.cmdline()]

    environment = os.environ | {"TMPDIR": str(tmp_path), "BOARDRUN_CACHE": str(tmp_path / "cache")}
    with openssh_server(tmp_path) as server:
        command = [BOARDRUN, "deploy", server.address]
        with subprocess.Popen(command, stderr=-1, text=True, env=environment, start_new_session=True) as process:
            wait_until(compilers, 300)
            time.sleep(0.5)
            os.killpg(process.pid, signal.SIGINT)
            assert ("Traceback" in process.stderr.read(), process.wait()) == (False, 130)
    wait_until(lambda: not processes_with(tmp_path), 5)


def freeze_under_a_client(address, find_victim):
    hold = "import sys, boardrun; m = boardrun.connect(sys.argv[1]).load(sys.argv[2]); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", hold, address, BASICS], stdin=-1, stdout=-1) as client:
        client.stdout.readline()
        (victim := find_victim()).suspend()
        client.kill()
    try:
        with boardrun.connect(address, wait=55) as device:
            spin(device.load(BASICS), 1)
    finally:
        with suppress(psutil.NoSuchProcess):
            victim.kill()


@pytest.mark.long
def test_a_frozen_template_frees_the_board(tmp_path):
    with running_agent(tmp_path) as agent:
        address = f"{agent.address}?token_file={tmp_path / 'token'}"
        freeze_under_a_client(address, lambda: psutil.Process(agent.process.pid).children()[0])


@pytest.mark.long
@pytest.mark.parametrize("word", ["--attached", "workers.template"], ids=["agent", "template"])
def test_a_frozen_agent_over_ssh_frees_the_board(tmp_path, word):
    def victim():
        on_board = [each for each in processes_with(temporary) if each.name().startswith("python")]
        matching = [each for each in on_board if word in " ".join(each.cmdline())]
        (found,) = [each for each in matching if each.parent() not in matching]  # a worker is its template's fork
        return found

    (temporary := tmp_path / "tmp").mkdir()
    with openssh_server(tmp_path, login_script=f"export TMPDIR={shlex.quote(str(temporary))}") as server:
        freeze_under_a_client(server.address, victim)
