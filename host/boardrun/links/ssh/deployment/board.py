"""What a board has, and running the scripts of `on_board` there."""

import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib import resources

from boardrun.links.ssh import Login

DEFAULT_FOLDER = "~/.boardrun"
OLDEST_PYTHON = (3, 10)
# There are no wheels for these, so the agent uses the libraries that the owner has installed.
OWN_LIBRARY_MACHINES = ("riscv64",)
OFFLOAD_ARCHITECTURES = {"riscv64": "riscv64", "armv7l": "armv7", "armv8l": "armv7"}  # by `uname -m`
# What the offload engine must know, as words for sh, since such a board may have no Python.
_SYSTEM = {
    "folder": "$folder",
    "kernel": "$(uname -r)",
    "queue": "$BOARDRUN_QUEUE",
    "cpuinfo": "$(cat /proc/cpuinfo)",
    "meminfo": "$(cat /proc/meminfo)",
    "nameplates": "$(cd /sys/firmware/devicetree/base && cat fw-cfg*/compatible model)",
    "clocks": "$(cat /sys/devices/system/cpu/cpu*/cpufreq/scaling_max_freq)",
    "monitors": '$(wc -c "$folder"/monitor-linux-*)',
    "weights": '$(LC_ALL=C ls -lnt "$folder/weights")',
}
_DESCRIBE = f"""
machine=$(uname -m); printf '%s\\0' "$machine"
case $machine in {"|".join(OFFLOAD_ARCHITECTURES)})
  {{ printf '%s\\0' {" ".join(f'"{word}"' for word in _SYSTEM.values())}; }} 2>/dev/null
esac
"""
# The first that is new enough wins. Otherwise the probe runs on python3, to report its version.
_FIND_PYTHON = f"""
for name in python3 python3.14 python3.13 python3.12 python3.11 python3.10 python; do
  if "$name" -I -S -c 'import sys; sys.exit(sys.version_info < {OLDEST_PYTHON})' 2>/dev/null; then break; fi
  name=python3
done
command -v "$name" >/dev/null || exit 0
"""


@dataclass(frozen=True)
class Python:
    executable: str
    version: tuple[int, int]
    word_bits: int
    glibc: tuple[int, ...] | None


@dataclass(frozen=True)
class Board:
    machine: str  # the kernel's, as `uname -m` prints it
    python: Python | None
    system: Mapping[str, str] = field(default_factory=dict)  # on OFFLOAD_ARCHITECTURES: the answers to _SYSTEM
    # The rest is known only where there is a Python.
    folder: str = ""
    free_bytes: int = 0
    installed: frozenset[str] = frozenset()
    libraries: frozenset[str] = frozenset()  # on OWN_LIBRARY_MACHINES: those of the agent's that are there


def script_text(name: str) -> str:
    return resources.files("boardrun.links.ssh.deployment.on_board").joinpath(f"{name}.py").read_text()


def in_folder(folder: str | None, script: str, **variables: object) -> str:
    """Sets `$folder`, as an absolute path, and the other variables for a script."""
    settings = {"folder": folder or DEFAULT_FOLDER, **variables}
    absolute = 'case $folder in "~"|"~/"*) folder=$HOME${folder#"~"};; /*) ;; *) folder=$PWD/$folder;; esac'
    return "\n".join([*(f"{name}={shlex.quote(str(value))}" for name, value in settings.items()), absolute, script])


def probe(login: Login, folder: str | None) -> Board:
    run_probe = '"$name" ' + shlex.join(["-I", "-S", "-c", script_text("probe"), folder or DEFAULT_FOLDER])
    script = in_folder(folder, _DESCRIBE + _FIND_PYTHON + run_probe)
    machine, *answers, report = login.run(script, "probing the board").split("\0")
    system = dict(zip(_SYSTEM, answers, strict=False))
    if not report:
        return Board(machine, None, system)
    facts = json.loads(report)
    libc, libc_version = facts["libc"]
    glibc = tuple(map(int, libc_version.split(".")[:2])) if libc == "glibc" else None
    python = Python(facts["executable"], tuple(facts["version"]), facts["word_bits"], glibc)
    board = Board(machine, python, system, facts["folder"], facts["free_bytes"], frozenset(facts["installed"]))
    if machine in OWN_LIBRARY_MACHINES and not why_no_python(board):
        # A broken build of IREE may crash as it is imported. That must not keep the other engines away.
        command = shlex.join([python.executable, *python_flags(machine), "-c", script_text("libraries")])
        found = login.run(f"{command} || true", "probing the board's Python", timeout=600)
        return replace(board, libraries=frozenset(found.split()))
    return board


def python_flags(machine: str) -> tuple[str, ...]:
    """For the agent. It never heeds $PYTHONPATH, which a service would lack."""
    return ("-E",) if machine in OWN_LIBRARY_MACHINES else ("-I", "-S")


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def why_no_python(board: Board) -> str | None:
    if board.python and board.python.version >= OLDEST_PYTHON:
        return None
    found = f"Python {dotted(board.python.version)}" if board.python else "no python3 on its PATH"
    return f"the agent needs Python {dotted(OLDEST_PYTHON)} or later, and the board has {found}"


def run_script(login: Login, python: Python, name: str, step: str, *arguments: str, data: Iterable[bytes] = ()) -> str:
    command = shlex.join(["exec", python.executable, "-I", "-S", "-c", script_text(name), *arguments])
    return login.run(command, step, data=data, timeout=600)
