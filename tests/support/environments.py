"""Fresh Python environments outside the checkout."""

import subprocess

from uv import find_uv_bin


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True, cwd="/")


def environment(folder, python, *requirements):
    uv("venv", f"--python={python}", folder)
    uv("pip", "install", f"--python={folder}", *requirements)
    return folder / "bin"
