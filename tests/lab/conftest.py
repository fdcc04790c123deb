import pytest

from support.shelf import shelf


@pytest.fixture(scope="module")
def _shelf(tmp_path_factory):
    with shelf(folder := tmp_path_factory.mktemp("shelf"), 2) as agents:
        yield folder, agents


@pytest.fixture
def boards(_shelf, monkeypatch, request):
    """Two agents, whose inventory is above the working folder. Leave them running, and free."""
    folder, agents = _shelf
    working = folder / f"{request.node.originalname}{len(list(folder.iterdir()))}"
    working.mkdir()
    monkeypatch.chdir(working)
    return agents
