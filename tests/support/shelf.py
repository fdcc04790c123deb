"""Agents on loopback that stand for a shelf of boards, and suites for them."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.agents import running_agent
from support.commands import cli
from support.modules import BASICS, SQUARE

OUT, SUITE = Path("out"), Path("suite.toml")


def square(name, **fields):
    return {"name": name, "model": SQUARE, "inputs": ["4xf32=3"], "expected_outputs": ["4xf32=9"]} | fields


def spinning(name, turns, **fields):
    return {"name": name, "model": BASICS, "function": "spin", "inputs": [f"1xi32={turns}"]} | fields


def run(*arguments, suite=SUITE, status=0):
    return cli("suite", suite, "--out", OUT, *arguments, status=status)


@contextmanager
def shelf(folder, count):
    """Writes `folder/boardrun.toml`, which names them board0, board1 and so on, with the tag "shelf"."""
    with ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        folders = [folder / f"board{number}" for number in range(count)]
        for each in folders:
            each.mkdir()
        agents = list(threads.map(lambda each: stack.enter_context(running_agent(each)), folders))
        entries = (
            f'[devices.{agent.folder.name}]\ntags = ["shelf"]\n'
            f'address = "{agent.address}?token_file={agent.folder.name}/token"\n'
            for agent in agents
        )
        (folder / "boardrun.toml").write_text("".join(entries))
        yield agents


def write_suite(path, cases, **settings):
    def lines(fields):
        return [f"{key} = {json.dumps(value, default=str, ensure_ascii=False)}" for key, value in fields.items()]

    path.write_text("\n".join([*lines(settings), *(line for case in cases for line in ["[[cases]]", *lines(case)])]))
    return path


def read_cases(out):
    return json.loads((out / "results.json").read_text())["cases"]
