"""`ssh://` to a loopback OpenSSH server, beside OpenSSH's own client: stalls, large tensors and connecting again."""

import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from harness import median_ms, multiplier, operands, print_table, time_calls

import boardrun
from support.agents import running_agent
from support.modules import BASICS
from support.ssh_servers import USER, free_port, openssh_server

STALL_MS = 40.0
CONNECTIONS = 7


def ssh_command(server, *options, port=None):
    files = ["-F", server.config, "-i", server.key, f"-oUserKnownHostsFile={server.known_hosts}"]
    return ["ssh", *files, "-oIdentitiesOnly=yes", "-p", str(port or server.port), *options, f"{USER}@{server.host}"]


@contextmanager
def forwarded(server, remote_port):
    """`ssh -L` at its best: with boardrun's cipher, and a session open, without which it stalls."""
    port = free_port()
    command = ssh_command(server, "-c", "aes128-gcm@openssh.com", "-L", f"127.0.0.1:{port}:127.0.0.1:{remote_port}")
    with subprocess.Popen([*command, "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield port


def calls(server, agent):
    with (
        boardrun.connect(server.address) as ours,
        forwarded(server, agent.port) as port,
        boardrun.connect(f"grpc://127.0.0.1:{port}", token=agent.token) as theirs,
    ):
        contenders = {"ours": multiplier(ours.load(BASICS)), "ssh": multiplier(theirs.load(BASICS))}
        times = time_calls(contenders, *operands("40 KiB"), 200)
        stalls = {name: sum(ms >= STALL_MS for ms in samples) for name, samples in times.items()}
        case = f"40 KiB, calls of {STALL_MS:g} ms or more, in {len(times['ours'])}"
        yield case, stalls["ours"], "`ssh -L`", stalls["ssh"], ""
        slowest = {name: max(samples) for name, samples in times.items()}
        yield "40 KiB, slowest call (ms)", slowest["ours"], "`ssh -L`", slowest["ssh"], ""
        ms = median_ms(contenders, *operands("602 KB"), 30, rounds=10)
        yield "602 KB (ms)", ms["ours"], "`ssh -L`", ms["ssh"], ms["ours"] / ms["ssh"]


def connecting(server):
    """Until the device can be used. The board has the agent, and this process has imported paramiko."""

    def connect_ms(address):
        start = time.perf_counter()
        with boardrun.connect(address):
            return (time.perf_counter() - start) * 1e3

    def login_ms():
        start = time.perf_counter()
        subprocess.run([*ssh_command(server), "true"], check=True, stdin=subprocess.DEVNULL)
        return (time.perf_counter() - start) * 1e3

    samples = [(connect_ms(server.address), connect_ms("local"), login_ms()) for _ in range(CONNECTIONS)]
    ours, local, login = map(statistics.median, zip(*samples, strict=True))
    beside = f"`local` ({local:.0f}) plus `ssh HOST true` ({login:.0f})"
    yield "Connecting again (ms)", ours, beside, local + login, ours / (local + login)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, openssh_server(Path(folder, "board")) as server:
        with running_agent(Path(folder)) as agent:
            rows = list(calls(server, agent))
        rows += connecting(server)
    print_table(["Case", "boardrun", "Compared with", "Its result", "Ratio"], rows)
