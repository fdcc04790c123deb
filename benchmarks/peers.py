"""One multiplication through boardrun, TVM RPC, scp with iree-run-module, and raw TCP. `--plot FILE` also draws it."""

import argparse
import shlex
import statistics
import subprocess
import tempfile
import time
from collections import deque
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from harness import SIZES, delayed, multiplier, operands, print_table
from raw_tcp import raw_client, raw_server
from tunnel import forwarded, ssh_command
from tvm_rpc import build_library, tvm_multiplier, tvm_server

import boardrun
from support.agents import WHEEL_TOOLS, running_agent
from support.modules import BASICS, compiled
from support.ssh_servers import openssh_server

LINKS = {"loopback": 0, "SSH": 0, "2 ms": 0.002, "20 ms": 0.020}
TENSORS = ("4 KiB", "602 KB", "64 MiB")
CONTENDERS = ("boardrun", "TVM RPC", "scp + ssh", "raw TCP")
ROUNDS, SECONDS_A_TURN = 3, 0.4
MANY = 2000  # calls in one `run_many`


@contextmanager
def by_hand(server, port, module, folder):
    """Copy the inputs, run the tool, copy the output back: all over one ControlMaster connection."""
    *ssh, host = ssh_command(server, f"-oControlPath={folder}/control", port=port)
    scp = ["scp", "-qO", f"-oControlPath={folder}/control", f"-F{server.config}"]
    tool = [f"{WHEEL_TOOLS}/iree-run-module", f"--module={module}", "--device=local-sync", "--function=mul"]
    command = f"cd && {shlex.join([*tool, '--input=@a.npy', '--input=@b.npy', '--output=@c.npy'])}"

    def multiply(a, b):
        np.save(folder / "a.npy", a)
        np.save(folder / "b.npy", b)
        for step in ([*scp, "a.npy", "b.npy", f"{host}:"], [*ssh, host, command], [*scp, f"{host}:c.npy", "."]):
            subprocess.run(step, cwd=folder, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        return np.load(folder / "c.npy")

    with subprocess.Popen([*ssh, "-M", host, "echo; cat"], stdin=-1, stdout=-1) as master:
        master.stdout.readline()
        yield multiply


def median_ms(contenders, a, b):
    """They take turns, so that a busy moment costs them all. Each one's first answer is checked, and not timed."""
    times, expected = {name: [] for name in contenders}, a * b
    for multiply in contenders.values():
        assert np.array_equal(multiply(a, b), expected)
    for _ in range(ROUNDS):
        for name, multiply in contenders.items():
            end = time.perf_counter() + SECONDS_A_TURN
            while (start := time.perf_counter()) < end and sum(times[name]) < 5000:
                multiply(a, b)
                times[name].append((time.perf_counter() - start) * 1e3)
    return {name: statistics.median(each) for name, each in times.items()}


def many_multiplier(model):
    """Makes MANY calls, and returns the last one's product."""
    return lambda a, b: deque(model.run_many([(a, b)] * MANY, function="mul"), maxlen=1)[0].outputs[0]


def measure(link, size, servers, folder):
    agent, tvm_port, raw_port, sshd = servers
    with ExitStack() as stack:

        def relayed(port):
            return stack.enter_context(delayed(port, LINKS[link])) if LINKS[link] else port

        def reach(port):
            return stack.enter_context(forwarded(sshd, port)) if link == "SSH" else relayed(port)

        address = sshd.address if link == "SSH" else f"grpc://127.0.0.1:{reach(agent.port)}"
        device = stack.enter_context(boardrun.connect(address, token=agent.token))
        model = device.load(BASICS)
        contenders = {
            "boardrun": multiplier(model),
            "TVM RPC": tvm_multiplier(reach(tvm_port), folder / "mul.so", SIZES[size]),
            "scp + ssh": stack.enter_context(by_hand(sshd, relayed(sshd.port), folder / "mul.vmfb", folder)),
            "raw TCP": stack.enter_context(raw_client(reach(raw_port), SIZES[size])),
        }
        if size == "4 KiB":
            contenders["run_many"] = many_multiplier(model)
        stack.callback(contenders.clear)  # ends TVM's session while its link is still there
        return median_ms(contenders, *operands(size))


def print_tables(results):
    rows = []
    for case, ms in results.items():
        ratios = ms["boardrun"] / ms["TVM RPC"], ms["boardrun"] / ms["raw TCP"]
        rows.append((*case, *(ms[name] for name in CONTENDERS), *ratios))
    times = (f"{name} (ms)" for name in CONTENDERS)
    print_table(["Tensors", "Link", *times, "Ratio to TVM RPC", "Ratio to raw TCP"], rows)
    rows = []
    for case, ms in results.items():
        if "run_many" in ms:
            each = ms["run_many"] / MANY
            rows.append((*case, each, f"{each / ms['boardrun']:.3f}", f"{each / ms['TVM RPC']:.3f}"))
    print_table(["Tensors", "Link", "`run_many` (ms a call)", "Ratio to `run`", "Ratio to TVM RPC"], rows)


def plot(results, path):
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, len(TENSORS), figsize=(10, 3.4), sharey=True, layout="constrained")
    for panel, size in zip(panels, TENSORS, strict=True):
        for name, marker in zip(CONTENDERS, "os^x", strict=True):
            panel.plot([results[size, link][name] for link in LINKS], list(LINKS), marker, label=name)
        panel.set(title=size, xscale="log", xlabel="ms for one call")
        panel.grid(alpha=0.3)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--plot")
    choice.add_argument("--quick", action="store_true", help="only 4 KiB on loopback")
    arguments = parser.parse_args()
    cases = [("4 KiB", "loopback")] if arguments.quick else [(size, link) for size in TENSORS for link in LINKS]
    with ExitStack() as running:
        scratch = Path(running.enter_context(tempfile.TemporaryDirectory()))
        starts = running_agent(scratch), tvm_server(), raw_server(), openssh_server(scratch / "board")
        everyone = list(map(running.enter_context, starts))
        (scratch / "mul.vmfb").write_bytes(compiled(BASICS, everyone[0].info()))
        build_library(scratch)
        found = {(size, link): measure(link, size, everyone, scratch) for size, link in cases}
    print_tables(found)
    if arguments.plot:
        plot(found, arguments.plot)
