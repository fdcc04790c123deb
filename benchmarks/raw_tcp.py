"""The floor: a TCP server that takes two float32 tensors and returns their product, and its client."""

import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np


def _receive(connection, array):
    return connection.recv_into(array, 0, socket.MSG_WAITALL) == array.nbytes


@contextmanager
def raw_server():
    """Yields the port of a server in a process of its own."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


@contextmanager
def raw_client(port, size):
    """Yields a function that multiplies two arrays of `size` elements on the server."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(np.int64(size).tobytes())

        def multiply(a, b):
            connection.sendmsg([a, b])
            product = np.empty_like(a)
            _receive(connection, product)
            return product

        yield multiply


def _serve():
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    while True:
        with listener.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            size = np.zeros(1, np.int64)
            _receive(connection, size)
            operands, product = np.empty((2, size[0]), np.float32), np.empty(size[0], np.float32)
            while _receive(connection, operands):
                connection.sendall(np.multiply(*operands, out=product))


if __name__ == "__main__":
    _serve()
