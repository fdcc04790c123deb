"""Files that releases wrote, in a folder named after each commit. Never write one again: users have its like."""

import json
from pathlib import Path

import pytest

from boardrun_proto import messages as pb
from support import REPOSITORY
from support.agents import running_agent
from support.raw import raw_session

FIXTURES = REPOSITORY / "tests/fixtures"


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == (pytest.approx(part, rel=1e-12) if isinstance(part, float) else part)


def cases_in(path):
    return json.loads(Path(path).read_text())["cases"]


def missing_from_store(folder, count):
    """Returns the files of the store in that folder which today's agent does not find."""
    files = [pb.File(sha256=path.name, size=path.stat().st_size) for path in (folder / "store").iterdir()]
    assert len(files) == count
    absent = pb.File(sha256="0" * 64, size=1)
    with running_agent(folder) as agent, raw_session(agent) as session:
        (found,), _ = session.batch(pb.Operation(find_files={"files": [*files, absent]}))
    missing = list(found.missing_files.files)
    missing.remove(absent)
    return missing
