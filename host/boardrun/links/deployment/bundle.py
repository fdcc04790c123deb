"""The archive that a board needs: the agent, and its wheels for that board. Built once, on the host."""

import gzip
import hashlib
import io
import re
import shlex
import sys
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from boardrun.links.deployment.board import dotted, script_text
from boardrun.targets.machines import OWN_LIBRARY_MACHINES
from boardrun.util.bytecode import compile_python
from boardrun.util.cache import cached
from boardrun.util.digests import file_digest, make_key
from boardrun.util.helpers import run_build
from boardrun_proto.errors import InputError

_PACKAGES = ("boardrun_agent", "boardrun_proto")
# Half of the wheels' bytes, and of no use to the agent.
_LEFT_OUT = re.compile(
    r"(^|/)(tests|__pycache__|include|bin|_runtime_libs_tracy|f2py)/|\.(pyi|a|lock)$"
    r"|^numpy/(random|fft|ma|polynomial|testing|distutils|typing|_pyinstaller)/"
    r"|_runtime_libs/iree-(?!run-module|benchmark-module|profile)"
)


@dataclass(frozen=True)
class Bundle:
    """Its name is a hash of its recipe, which is known before anything is built, and then one of its content.

    The two differ because the recipe leaves versions open. Any bundle of one recipe will do.
    """

    arch: str
    python: tuple[int, int]
    wheels: Path | None = None

    @property
    def requirements(self) -> list[str]:
        if self.arch in OWN_LIBRARY_MACHINES:
            return []
        # The runtime must match the host's compiler. That ml_dtypes takes seconds to import on a board.
        # No other has an upper limit, since only new releases have wheels for a new Python.
        return [
            f"iree-base-runtime=={version('iree-base-runtime')}",
            "grpcio>=1.51",
            "protobuf>=4.21",
            "ml_dtypes>=0.5,!=0.7.0",
            "numpy>=2",
        ]

    @cached_property
    def prefix(self) -> str:
        """The part of the name that comes from the recipe."""
        own = {name: hashlib.sha256(content).hexdigest() for name, content in _own_files()}
        wheels = self.wheels and sorted((path.name, path.stat().st_size) for path in self.wheels.glob("*.whl"))
        return f"agent-{make_key(self.arch, self.python, self.requirements, _LEFT_OUT.pattern, own, wheels)[:10]}"

    def build(self) -> tuple[str, Path]:
        """Returns its name, and a .tar.gz of regular files that the cache owns."""

        def pack(result: Path, scratch: Path) -> None:
            if self.requirements:
                self._resolve(scratch / "site")
            _pack(scratch / "site", self.python, result / "agent.tar.gz")

        archive = cached("bundles", self.prefix, f"packing the agent for {self.arch}", pack) / "agent.tar.gz"
        return self.prefix + file_digest(archive)[:6], archive

    def _resolve(self, site: Path) -> None:
        from uv import find_uv_bin

        python = dotted(self.python)
        wanted = ["--only-binary=:all:", f"--python-version={python}"]
        command = [find_uv_bin(), "pip", "install", "--quiet", "--color=never", f"--target={site}", *wanted]
        command += [f"--python={sys.executable}", f"--python-platform={self.arch}-manylinux_2_28"]
        if self.wheels:
            if not self.wheels.is_dir():
                raise InputError(f"wheels: expected a folder of .whl files, got {self.wheels}")
            command += ["--no-index", "--offline", f"--find-links={self.wheels}"]
        platforms = [f"--platform={tag}_{self.arch}" for tag in ("manylinux_2_28", "manylinux2014")]
        download = ["pip", "download", "--dest=DIR", *wanted, *platforms]
        step = f"collecting the agent's wheels for Python {python} on {self.arch}"
        remedy = (
            "Without internet, add ?wheels=DIR to the address, after filling DIR elsewhere with:\n"
            f"  {shlex.join([*download, *self.requirements])}"
        )
        # Not in the working folder, where uv would read the settings of the user's own project.
        run_build(step, [*command, *self.requirements], site.parent, remedy)


def unpacked_bytes(archive: Path) -> int:
    with archive.open("rb") as file:
        file.seek(-4, io.SEEK_END)  # gzip ends with that size
        return int.from_bytes(file.read(), "little")


def _own_files() -> Iterator[tuple[str, bytes]]:
    yield "__main__.py", script_text("bundle_main").encode()
    for package in _PACKAGES:
        spec = find_spec(package)  # which finds it without importing it
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".py", ".binpb"):
                yield f"{package}/{path.relative_to(folder).as_posix()}", path.read_bytes()


def _pack(site: Path, python: tuple[int, int], destination: Path) -> None:
    for path in list(site.rglob("*")):
        if path.is_file() and _LEFT_OUT.search(path.relative_to(site).as_posix()):
            path.unlink()
    for name, content in _own_files():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(content)
    compile_python(python, site)
    with (
        gzip.open(destination, "wb", compresslevel=1) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive,
    ):
        for path in filter(Path.is_file, sorted(site.rglob("*"))):
            content = path.read_bytes()
            member = tarfile.TarInfo(path.relative_to(site).as_posix())
            member.size = len(content)
            member.mode = 0o755 if content.startswith(b"\x7fELF") else 0o644
            archive.addfile(member, io.BytesIO(content))
