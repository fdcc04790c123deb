"""Debian 13's riscv64 Python under qemu-user, which runs it several times faster than an emulated board does."""

import shlex
from contextlib import contextmanager

from boardrun.cores.qemu import images
from boardrun.cores.qemu.machines import RISCV64
from boardrun.util.cache import cached
from support import require_program
from support.ssh_servers import openssh_server

PACKAGES = ["python3-grpcio", "python3-protobuf"]
# qemu-user 7.2 would show the host's. The vector length is read from the emulated core itself.
_CPUINFO = "processor\t: 0\nisa\t\t: rv64imafdcv\nmvendorid\t: 0x0\nmarchid\t\t: 0x0\n"
# With -0, sys.executable is this script, so that Python can start another.
_PYTHON = """#!/bin/sh
root=${0%/usr/*}
exec qemu-riscv64 -L "$root" -cpu rv64,v=true,vext_spec=v1.0,vlen=128 -0 "$0" "$root/usr/bin/python3" "$@"
"""


def _build(result, scratch):
    root = result / "root"
    images._extract(RISCV64, PACKAGES, root)
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    uname = "#!/bin/sh\necho riscv64\n"
    for name, text in {"proc/cpuinfo": _CPUINFO, "usr/scripts/python3": _PYTHON, "usr/scripts/uname": uname}.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)


@contextmanager
def riscv64_python_server(folder):
    """An SSH server on this machine, whose sessions find that Python."""
    for program in ("qemu-riscv64", "mmdebstrap"):
        require_program(program)
    scripts = cached("qemu", ("Python", RISCV64.suite), "unpacking Python", _build) / "root/usr/scripts"
    with openssh_server(folder, login_script=f"export PATH={shlex.quote(str(scripts))}:$PATH") as server:
        yield server
