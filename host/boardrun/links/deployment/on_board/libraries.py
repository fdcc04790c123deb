"""Prints which of the agent's libraries the owner's Python has, one on each line."""

import contextlib
import importlib
import importlib.util
import sys

if __name__ == "__main__":
    sys.path.remove("")  # the working folder, which the agent does not search
    for name in ("grpc", "google.protobuf"):  # importing these takes seconds, and the installer does it
        with contextlib.suppress(ImportError):
            if importlib.util.find_spec(name):
                print(name, flush=True)
    with contextlib.suppress(Exception):
        importlib.import_module("iree.runtime")
        print("iree.runtime")
