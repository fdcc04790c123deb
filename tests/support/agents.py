"""Real agent processes on loopback."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import psutil

import boardrun

AGENT_COMMAND = str(Path(sys.executable).with_name("boardrun-agent"))
WHEEL_TOOLS = Path(distribution("iree-base-runtime").locate_file("iree/_runtime_libs"))


@dataclass
class Agent:
    process: subprocess.Popen
    target: str
    folder: Path

    @property
    def address(self):
        return f"grpc://{self.target}"

    @property
    def port(self):
        return int(self.target.rpartition(":")[2])

    @property
    def token(self):
        return (self.folder / "token").read_text().strip()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def connect(self, **options):
        return boardrun.connect(self.address, token=self.token, **options)

    def info(self):
        return boardrun.info(self.address, token=self.token)

    def workers(self):
        (template,) = psutil.Process(self.process.pid).children()
        return template.children()


@contextmanager
def running_agent(folder, *arguments, command=(AGENT_COMMAND,)):
    options = ["--listen=127.0.0.1:0", f"--token-file={folder / 'token'}", f"--store={folder / 'store'}"]
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen([*command, *options, *arguments], stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line.startswith("listening on "), (folder / "log").read_text()
            yield Agent(process, line.split()[-1], folder)
        finally:
            process.terminate()
