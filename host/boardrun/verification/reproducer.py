"""A fault as files of its own, fit to attach to a bug report."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from boardrun.compiler.dependencies import data_files, flag_files
from boardrun.tensors import npy
from boardrun.tensors.arrays import Array
from boardrun.util.output_files import OutputFiles
from boardrun.verification.search import Fault
from boardrun_proto.errors import InputError
from boardrun_proto.text import printable

_SCRIPT = "reproduce.sh"
_OWN_FILE = re.compile(r"model\.(onnx|tflite|mlir|mlirbc)|input\d+\.npy|flag\d+(\.\w+)?")


def check_folder(folder: Path, model: Path) -> None:
    """Refuses, before anything runs, a folder in which the user's own files could be overwritten."""
    if (
        folder.exists()
        and any(folder.iterdir())
        and not any(folder.glob(_SCRIPT))
        and not any(folder.glob(f"*/{_SCRIPT}"))
    ):
        raise InputError(f"--reproducer: {folder} has other files in it; name a new folder")
    if folder.resolve() in model.resolve().parents:
        raise InputError(f"--reproducer: {folder} holds the model, which would be overwritten; name a new folder")


def write_reproducer(
    folder: Path, fault: Fault, options: Sequence[str], flags: Sequence[str], comments: Sequence[str]
) -> Path:
    """Returns the script. `options` and `flags` go to its `boardrun run`."""
    model = f"model{fault.path.suffix.lower()}"
    copies = {model: fault.path} | {str(path.relative_to(fault.path.parent)): path for path in data_files(fault.path)}
    for number, path in enumerate(flag_files(flags)):
        copies[name := f"flag{number}{path.suffix}"] = path
        flags = [flag.replace(str(path), name) for flag in flags]
    arrays: Mapping[str, Array] = {f"input{index}.npy": array for index, array in enumerate(fault.inputs)}
    words = [*options, *(f"--compile-flag={flag}" for flag in flags), *(f"--input=@{name}" for name in arrays)]
    for index in range(len(fault.expected)):
        words.append(f"--expected-output={'@expected.npy' if index == fault.output else '(ignored)'}")
    lines = ["#!/bin/sh", *(f"# {printable(comment)}" for comment in comments), 'cd "$(dirname "$0")" || exit']
    lines.append(shlex.join(["boardrun", "run", model, "--no-verify", *words]))
    with OutputFiles() as files:
        for name, path in copies.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with files.open(folder / name) as file:
                file.write(path.read_bytes())
        for name, array in {**arrays, "expected.npy": fault.expected[fault.output]}.items():
            with files.open(folder / name) as file:
                npy.write(file, array)
        with files.open(folder / _SCRIPT) as file:
            file.write("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
    (folder / _SCRIPT).chmod(0o755)
    for path in folder.iterdir():  # of an earlier reproducer, which may be of another model
        if _OWN_FILE.fullmatch(path.name) and path.name not in {*copies, *arrays}:
            path.unlink()
    return folder / _SCRIPT
