import pytest

import boardrun
from support.gdb_servers import require_verilator


@pytest.fixture(scope="module")
def cv32e40p():
    require_verilator()
    with boardrun.connect("rtl:cv32e40p") as device:
        yield device
