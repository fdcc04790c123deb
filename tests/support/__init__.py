"""What tests share."""

import os
import shutil
import time
from pathlib import Path

import pytest

MODELS = Path(__file__).parent.parent / "models"
REPOSITORY = Path(__file__).parent.parent.parent


def require_program(name):
    """The path of a system program. Its absence skips the test, except in CI."""
    if path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def require_core_emulators():
    for arch in ("riscv64", "riscv32", "arm", "aarch64"):
        require_program(f"qemu-system-{arch}")


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value
