"""The host's side of a reference. It runs in a process of its own, because frameworks crash on some models."""

import os
import pickle
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from boardrun.tensors.arrays import Array
from boardrun.util.extras import require_extra
from boardrun.util.forks import parent_only
from boardrun.util.subprocesses import PYTHON_MODULE, last_words
from boardrun.verification.graph import Graph, Part
from boardrun.verification.host_time import host_time
from boardrun_proto import dtypes
from boardrun_proto.errors import Error
from boardrun_proto.text import shorten

# Compiles a file, and calls a function of it once: by default, its only one.
RunFile = Callable[[Path, str | None, Sequence[Array]], list[Array]]
_ANSWER_SECONDS = 600
_PACKAGE = "boardrun.verification.frameworks"


@dataclass(frozen=True)
class _Kind:
    module: str
    extra: str
    needs: str


_KINDS = {
    ".onnx": _Kind("onnx", "onnx", "onnxruntime"),
    ".tflite": _Kind("tflite", "tflite", "ai_edge_litert"),
    **dict.fromkeys((".mlir", ".mlirbc"), _Kind("mlir", "compile", "iree.compiler")),
}


class NoReferenceError(Exception):
    """The reference cannot answer. The message says why."""


def has_framework(path: Path) -> bool:
    return path.suffix.lower() in (".onnx", ".tflite")


class Reference:
    """One function of one model. It is for one thread, and `open_reference` owns it."""

    caveat = ""
    is_quick = True  # a part costs no compilation

    def __init__(self, ask: Callable[..., Any], path: Path, function: str, folder: Path) -> None:
        self._ask, self.path, self.function = ask, path, function
        self._folder, self._numbers = folder, count()
        self.name: str
        self.graph: Graph
        self.name, self.graph = ask(f"{_PACKAGE}.{_KINDS[path.suffix.lower()].module}", path, function)

    def run(self, part: Part, inputs: Sequence[Array]) -> list[Array]:
        outputs: list[Array] = self._ask("run", (part, inputs))
        return outputs

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """The inputs, and each tensor that a node makes and that a device could return."""
        names = self._tensors()
        made = self.run(Part(self.graph.whole.nodes, self.graph.inputs, names), inputs) if names else []
        pairs = zip((*self.graph.inputs, *names), (*inputs, *made), strict=True)
        return {name: array for name, array in pairs if array is not None and array.dtype.name in dtypes.BY_NAME}

    def write(self, part: Part, values: Mapping[str, Array]) -> tuple[Path, list[Array]]:
        """A file that holds the part, and its inputs. Sizes that it is given are built in, as the compiler needs."""
        fixed = [name for name in part.inputs if name not in self.graph.data]
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        operator = re.sub(r"\W", "_", self.graph.nodes[part.nodes[-1]].layer.operator, flags=re.ASCII)[:40]
        stem = operator if len(part.nodes) == 1 else f"{len(part.nodes)}-layers"  # progress shows it
        path = folder / f"{stem}{self.path.suffix.lower().removesuffix('bc')}"
        own = {name: values[name] for name in (*part.inputs, *part.outputs) if name in values}
        self._ask("write", (path, part, own, fixed))
        return path, [values[name] for name in part.inputs if name not in fixed]

    def _tensors(self) -> tuple[str, ...]:
        return tuple(self.graph.makers)


class _CompiledReference(Reference):
    caveat = (
        "MLIR has no framework of its own, so the reference is IREE on this host, with a plain scalar compilation. "
        "This is the weaker check: it cannot see a fault that IREE has on every device."
    )
    is_quick = False

    def __init__(self, ask: Callable[..., Any], path: Path, function: str, folder: Path, run_plainly: RunFile) -> None:
        super().__init__(ask, path, function, folder)
        self._run_plainly = run_plainly

    def run(self, part: Part, inputs: Sequence[Array]) -> list[Array]:
        try:
            if part == self.graph.whole:
                return self._run_plainly(self.path, self.function, inputs)
            return self._run_plainly(self.write(part, dict(zip(part.inputs, inputs, strict=True)))[0], None, inputs)
        except Error as error:
            raise NoReferenceError(f"{self.name} cannot run the model: {error}") from None

    def _tensors(self) -> tuple[str, ...]:
        return tuple(self._ask("passable", ()))


@contextmanager
def open_reference(path: Path, function: str, run_plainly: RunFile | None) -> Iterator[Reference]:
    """Owns the process and its files. `run_plainly` is the reference for MLIR."""
    kind = _KINDS[path.suffix.lower()]
    try:
        require_extra(kind.extra, kind.needs, "the reference")
    except Error as error:
        raise NoReferenceError(str(error)) from None
    with ExitStack() as owned:
        owned.enter_context(host_time("reference"))
        folder = Path(owned.enter_context(tempfile.TemporaryDirectory(prefix="boardrun-verify-")))
        ask = owned.enter_context(_process(kind.needs))
        if has_framework(path):
            reference = Reference(ask, path, function, folder)
        else:
            assert run_plainly
            reference = _CompiledReference(ask, path, function, folder, run_plainly)
        if operator := reference.graph.random_operator:
            raise NoReferenceError(f"the model draws random numbers ({operator}), so no two runs agree")
        yield reference


@contextmanager
def _process(name: str) -> Iterator[Callable[..., Any]]:
    def ask(*request: object) -> Any:
        assert process.stdin and process.stdout
        deadline = time.monotonic() + _ANSWER_SECONDS
        (timer := threading.Timer(_ANSWER_SECONDS, process.kill)).start()
        try:
            pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            problem, value = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            ending = (
                f"took over {_ANSWER_SECONDS} s" if time.monotonic() >= deadline else f"died (status {process.wait()})"
            )
            problem = f"its process {ending}. {last_words(log)[-300:]}"
        finally:
            timer.cancel()
        if problem:
            raise NoReferenceError(f"{name} cannot run the model: {shorten(' '.join(problem.split()))}")
        return value

    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [*PYTHON_MODULE, f"{_PACKAGE}.serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env={"ORT_DISABLE_TELEMETRY": "1", **os.environ},  # or onnxruntime sends its telemetry to Microsoft
            start_new_session=True,  # Ctrl-C is for the host to handle
        )
        try:
            parent_only(process.stdin)
            yield ask
        finally:
            process.kill()
            with suppress(OSError), process:  # closes the pipes, and waits
                pass
