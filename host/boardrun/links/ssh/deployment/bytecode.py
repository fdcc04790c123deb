"""Python's bytecode for a board, compiled on the host, which is many times faster."""

import shutil
import subprocess
import sys
from pathlib import Path


def compile_python(version: tuple[int, int], folder: Path) -> None:
    """Bytecode belongs to one version of Python. If the host lacks that one, the board compiles what it imports."""
    python = sys.executable if sys.version_info[:2] == version else shutil.which(f"python{version[0]}.{version[1]}")
    if python:
        command = [python, "-I", "-m", "compileall", "-qq", "-j0", "--invalidation-mode=unchecked-hash", "."]
        subprocess.run(command, cwd=folder, capture_output=True, check=False)
