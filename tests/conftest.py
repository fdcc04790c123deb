import os

import pytest
from hypothesis import settings

import boardrun
from support.agents import running_agent

pytest_plugins = ["support.boards"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Keeps the user's own devices, tokens and caches out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("BOARDRUN_DEVICE", "BOARDRUN_TOKEN", "BOARDRUN_CA"):
            patch.delenv(name, raising=False)
        patch.setenv("BOARDRUN_CACHE", os.environ.get("BOARDRUN_TEST_CACHE") or str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def agent(tmp_path_factory):
    """An agent that the whole run shares. Leave it free."""
    with running_agent(tmp_path_factory.mktemp("agent")) as running:
        yield running


@pytest.fixture(scope="session")
def local_device():
    with boardrun.connect("local") as device:
        yield device
