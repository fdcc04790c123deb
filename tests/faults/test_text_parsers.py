"""The readers of addresses, documents and the system's tables: round trips hold, and damage gives only our errors."""

import base64
import json
import subprocess
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import quote

import paramiko
import pytest
from hypothesis import strategies as st

from boardrun import ConnectError, InputError
from boardrun.formats.signature_file import read_signature_file
from boardrun.lab.journal import Journal, read_journal
from boardrun.lab.suite_file import read_suite
from boardrun.links.address import parse_address
from boardrun.results.results_file import read_condensed, results_to_json
from boardrun.shells.ssh.host_keys import KnownKeys
from boardrun_agent.queue.board_queue import BoardQueue
from boardrun_agent.util.cpu import parse_cpu
from boardrun_proto import messages as pb
from boardrun_proto import wire
from support import require_program
from support.damage import EDITS, JSON, QUICK_AND_LONG, damaged, for_all, in_bounded_memory, with_one_value
from support.results import made_case

RANDOM = st.randoms(use_true_random=True)
WORDS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1, max_size=8)


@QUICK_AND_LONG
def test_addresses(effort):
    hosts = st.sampled_from(["Rpi5", "a.b-c", "10.0.0.1"]) | st.ip_addresses(v=6).map(str)
    options = st.dictionaries(st.sampled_from(["key", "dir"]), WORDS)

    @for_all(150 * effort, st.none() | WORDS, hosts, st.none() | st.integers(1, 65535), options, EDITS)
    def _(user, host, port, options, edits):
        text = "ssh://" + (f"{quote(user, safe='')}@" if user else "") + (f"[{host}]" if ":" in host else host)
        text += (f":{port}" if port else "") + "?" + "&".join(f"{key}={quote(value)}" for key, value in options.items())
        address = parse_address(text)
        assert (address.scheme, address.user_host_port(), address.options) == ("ssh", (user, host, port), options)
        with suppress(InputError):
            address = parse_address(damaged(text.encode(), edits).decode(errors="surrogateescape"))
            found = address.user_host_port()
            assert found[1] in address.text
            assert "\0" not in "".join([found[0] or "", found[1], *address.options.values()])


@pytest.mark.parametrize("text", ["ssh://pi:secret?x@rpi5", "grpc://rpi5:1?Token=secret", "grpc://rpi5:1&token=secret"])
def test_a_misplaced_secret_is_not_quoted(text):
    with pytest.raises(InputError) as error:
        address = parse_address(text)
        address.check_options([])
        address.user_host_port()
    assert "secret" not in str(error.value)


@QUICK_AND_LONG
def test_a_signature_file_is_refused_or_crosses_the_wire(tmp_path, effort):
    argument = {"name": "x", "shape": [4, "n"], "dtype": "int8", "quantization": {"scale": 0.5, "zero_point": 1}}
    path = tmp_path / "signature.json"

    @for_all(300 * effort, RANDOM, JSON, st.sampled_from(["main"] * 9 + ["\ud800"]))
    def _(random, value, name):
        function = {"inputs": [with_one_value(argument, random, value)], "outputs": []}
        path.write_text(json.dumps({"functions": {name: function}}))
        with suppress(InputError):
            signature = read_signature_file(path)[name]
            sent = pb.LoadModel(signatures={name: wire.encode_signature(signature)})
            assert wire.decode_signature(name, sent.signatures[name]) == signature


@QUICK_AND_LONG
def test_damaged_documents(tmp_path, effort):
    results = results_to_json([made_case([100, 101])])
    suite = b'devices = ["local"]\n[[cases]]\nname = "mul"\nmodel = "m.mlir"\ninputs = ["4xf32=1"]\natol = 0.5\n'
    (tmp_path / "m.mlir").touch()

    @for_all(100 * effort, EDITS, RANDOM, JSON)
    def _(edits, random, value):
        for read, name, content in [
            (read_suite, "suite.toml", damaged(suite, edits)),
            (read_condensed, "results.json", damaged(json.dumps(results).encode(), edits)),
            (read_condensed, "results.json", json.dumps(with_one_value(results, random, value)).encode()),
        ]:
            (tmp_path / name).write_bytes(content)
            with in_bounded_memory(), suppress(InputError):
                read(tmp_path / name)


@QUICK_AND_LONG
def test_a_damaged_line_of_the_journal_costs_only_its_own_case(tmp_path, effort):
    path = tmp_path / "journal"

    @for_all(60 * effort, WORDS, EDITS, st.booleans())
    def _(name, edits, is_nested):
        cases = [made_case([100 + number], name=f"{name}{number}") for number in range(3)]
        journal = Journal(path, None)
        for case in cases:
            journal.add(case)
        assert list(read_journal(path)) == cases
        first, second, third = path.read_bytes().splitlines()
        path.write_bytes(b"\n".join([first, b"[" * 100_000 * is_nested + damaged(second, edits), third]))
        found = list(read_journal(path))
        assert (found[0], found[-1]) == (cases[0], cases[2])


@QUICK_AND_LONG
def test_cpuinfo_gives_only_what_every_core_has(effort):
    names = {"asimddp": "dotprod", "i8mm": "i8mm", "sve": "sve"}

    @for_all(80 * effort, st.lists(st.sets(st.sampled_from(sorted(names))), min_size=1, max_size=4), EDITS)
    def _(cores, edits):
        text = "".join(f"processor\t: 0\nFeatures\t: {' '.join(sorted(core))}\n\n" for core in cores)
        cpu = parse_cpu("aarch64", text, lambda _: 16)
        assert (set(cpu.features), cpu.cores) == ({names[name] for name in set.intersection(*cores)}, len(cores))
        riscv = b"processor\t: 0\nisa\t\t: rv64imafdcv_zba\nmvendorid\t: 0x0\nmarchid\t\t: 0x0\n"
        for arch, content in [("aarch64", text.encode()), ("riscv64", riscv)]:
            assert parse_cpu(arch, damaged(content, edits).decode(errors="replace"), lambda _: 16).name


@QUICK_AND_LONG
def test_the_table_of_sockets(effort):
    def occupancy(table):
        sockets = SimpleNamespace(table=lambda: table, now_ns=lambda: 5 * 10**9, close=lambda: None)
        return BoardQueue(lambda: sockets, "q").occupancy()

    @for_all(80 * effort, WORDS.filter(str.isprintable), st.integers(0, 3), st.integers(1, 10**7), EDITS)
    def _(client, waiting, inode, edits):
        names = ["@q/lock", f"@q/held/{10**9:020}/{client}", f"@other/held/{0:020}/x", "/run/@q/held/0/x"]
        names += [f"@q/wait/{10**9 + place:020}/{client}" for place in range(waiting + 1)]
        # As unix_seq_show in Linux prints them. A socket with a waiter is listed twice.
        table = "".join(f"{0:016}: 00000002 00000000 00010000 0001 01 {inode:5} {name}\n" for name in names * 2)
        assert vars(occupancy(table)) == {"holder": client, "held_seconds": 4, "waiting": waiting, "claim": 0}
        pb.Occupancy(**vars(occupancy(damaged(table.encode(), edits).decode(errors="replace"))))


KEY = paramiko.ECDSAKey.generate()
ENTRY = f"{KEY.get_name()} {base64.b64encode(KEY.asbytes()).decode()}"


def is_trusted(path, host):
    settings = SimpleNamespace(host=host, port=22, host_key_alias=None, known_hosts=(path,), system_known_hosts=())
    settings.strict_host_key_checking = "yes"
    settings.name = host
    settings.may_prompt = False
    settings.revoked_host_keys = None
    with suppress(ConnectError):
        KnownKeys(settings).check(KEY)
        return True
    return False


@QUICK_AND_LONG
def test_known_hosts_match_as_in_openssh(tmp_path, effort):
    keygen, path = require_program("ssh-keygen"), tmp_path / "known_hosts"
    patterns = st.lists(
        st.tuples(st.sampled_from(["", "", "!"]), st.text("aB.*?[]", min_size=1, max_size=3)), min_size=1
    )
    starts = st.sampled_from(["", "", " ", "\t", "#", "# \f", "#\u2028", "#\r", "#\n"])

    @for_all(60 * effort, starts, patterns, st.text("ab.", min_size=1, max_size=3), EDITS)
    def _(start, patterns, host, edits):
        line = f"{start}{','.join(map(''.join, patterns))} {ENTRY}\n".encode()
        path.write_bytes(line)
        found = subprocess.run([keygen, "-F", host, "-f", path], capture_output=True).stdout
        assert is_trusted(path, host) == bool(found)
        path.write_bytes(damaged(line, edits))
        is_trusted(path, host)


@pytest.mark.timeout(20)  # a pattern that backtracks would need years
def test_known_hosts_with_many_wildcards(tmp_path):
    (tmp_path / "known_hosts").write_text(f"{'*a' * 30}b {ENTRY}\n")
    assert not is_trusted(tmp_path / "known_hosts", "a" * 60)
