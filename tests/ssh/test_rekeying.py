"""paramiko changes its keys after every 512 MiB, whatever is under way."""

import pytest

from boardrun.links.address import parse_address
from boardrun.links.shell_boards import open_shell
from support.ssh_servers import openssh_server


@pytest.mark.slow
@pytest.mark.timeout(120)  # paramiko alone would stall for 30 s, and then drop the connection
def test_commands_that_end_while_the_keys_change(tmp_path):
    with openssh_server(tmp_path) as server, open_shell(parse_address(server.address)) as login:
        transport = login._connection.transport
        transport.packetizer.REKEY_BYTES = 20_000
        for _ in range(15):
            assert len(login.run("head -c 100000 /dev/zero", "a test")) == 100_000
        assert transport.session_id != transport.H
