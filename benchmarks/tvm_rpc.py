"""TVM RPC on loopback with a real LLVM kernel, used at its best: the remote tensors are allocated once."""

import subprocess
import sys
from contextlib import contextmanager

import tvm
from tvm import rpc, te

from support.ssh_servers import free_port

_SERVE = """import sys; from tvm import rpc
port = int(sys.argv[1]); server = rpc.Server("127.0.0.1", port, port + 1, silent=True)
print(flush=True); sys.stdin.read(); server.terminate()"""


@contextmanager
def tvm_server():
    """Yields its port. It serves one client at a time."""
    port = free_port()
    with subprocess.Popen([sys.executable, "-c", _SERVE, str(port)], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        yield port


def build_library(folder):
    size = te.var("size")
    a, b = (te.placeholder((size,), "float32", name) for name in "ab")
    product = te.compute((size,), lambda at: a[at] * b[at])
    function = te.create_prim_func([a, b, product]).with_attr("global_symbol", "mul")
    tvm.compile(function, target="llvm").export_library(str(folder / "mul.so"))
    return folder / "mul.so"


def tvm_multiplier(port, library, size):
    """The session lasts as long as the returned function."""
    remote = rpc.connect("127.0.0.1", port)
    remote.upload(str(library))
    module = remote.load_module(library.name)
    kernel, tensors = module["mul"], [tvm.runtime.empty((size,), "float32", remote.cpu()) for _ in range(3)]

    def multiply(a, b):
        tensors[0].copyfrom(a)
        tensors[1].copyfrom(b)
        kernel(*tensors)
        return tensors[2].numpy()

    multiply.module = module
    return multiply
