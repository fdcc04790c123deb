"""Every test here runs on every kind of device. Models and tensors are freed as a test drops them."""

import pytest

import boardrun
from support.modules import BASICS


@pytest.fixture(scope="session", params=["local"])
def address(request):
    return request.param


@pytest.fixture(scope="session")
def device(address):
    with boardrun.connect(address) as device:
        yield device


@pytest.fixture
def basics(device):
    with device.load(BASICS) as model:
        yield model
