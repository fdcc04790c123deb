import subprocess

import pytest

from boardrun import ConnectError
from support.ssh_servers import home_on, log_in_on_terminal, make_key, openssh_server, public_key
from support.ssh_servers import ssh_folder as ssh_folder

KINDS = ("ed25519", "ecdsa", "rsa")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with openssh_server(tmp_path_factory.mktemp("sshd"), host_key_types=KINDS) as running:
        yield running


@pytest.fixture
def known_hosts(ssh_folder):
    return ssh_folder / "known_hosts"


@pytest.fixture
def address(server):
    return server.address_with(key=server.key)


def line(server, kind="ed25519", hosts="[127.0.0.1]:{port}"):
    return f"{hosts.format(port=server.port)} {public_key(server.folder / f'host_{kind}')}\n"


@pytest.mark.parametrize("kind", KINDS)
def test_any_one_known_type_is_enough(server, address, known_hosts, kind):
    known_hosts.write_text(line(server, kind))
    assert home_on(address) == server.home


@pytest.mark.parametrize("hosts", ["other,[127.0.0.1]:{port}", "[127.0.0.?]:*", "127.0.0.1"])
def test_patterns_in_an_untidy_file(server, address, known_hosts, hosts):
    text = f"\ufeff  {line(server, hosts=hosts).strip()} a comment\r\n# é\r\ndamaged\r\n|1|x ssh-rsa AAAA\r\n@revoked"
    known_hosts.write_text(text)
    assert home_on(address) == server.home


def test_file_hashed_by_openssh(server, address, known_hosts):
    known_hosts.write_text(line(server))
    subprocess.run(["ssh-keygen", "-H", "-f", known_hosts], check=True, capture_output=True)
    assert "127.0.0.1" not in known_hosts.read_text()
    assert home_on(address) == server.home


@pytest.mark.parametrize("hosts", ["other", "[127.0.0.1]:1", "*,!*127.0.0.1*", "@cert-authority *"])
def test_unknown_key_is_refused_off_a_terminal(server, address, known_hosts, hosts):
    known_hosts.write_text(before := line(server, hosts=hosts))
    listing = subprocess.check_output(["ssh-keygen", "-lf", server.folder / "host_ed25519"], text=True)
    with pytest.raises(ConnectError, match=r"checking the host key: .* is unknown.*from a terminal") as raised:
        home_on(address)
    assert listing.split()[1] in str(raised.value)
    assert known_hosts.read_text() == before


@pytest.mark.parametrize("hashing", ["yes", "no"])
def test_accept_new_records_what_openssh_reads(server, address, ssh_folder, known_hosts, hashing):
    (ssh_folder / "config").write_text(f"StrictHostKeyChecking accept-new\nHashKnownHosts {hashing}\n")
    known_hosts.write_text("# no newline")
    assert home_on(address) == server.home
    found = subprocess.check_output(["ssh-keygen", "-F", f"[127.0.0.1]:{server.port}", "-f", known_hosts], text=True)
    assert public_key(server.folder / "host_ed25519") in found
    assert ("|1|" in found) == (hashing == "yes")


@pytest.mark.parametrize("checking", ["ask", "accept-new", "no"])
def test_changed_key_is_always_refused(server, address, ssh_folder, known_hosts, checking):
    (ssh_folder / "config").write_text(f"StrictHostKeyChecking {checking}\n")
    known_hosts.write_text(f"\n[127.0.0.1]:{server.port} {public_key(make_key(ssh_folder / 'old'))}\n")
    with pytest.raises(ConnectError, match=r"the key has changed.*known_hosts:2") as raised:
        home_on(address)
    subprocess.run(str(raised.value).split("`")[1], shell=True, check=True, capture_output=True)
    assert not known_hosts.read_text().strip()


def test_revoked_key(server, address, known_hosts):
    known_hosts.write_text(line(server) + line(server, hosts="@revoked *"))
    with pytest.raises(ConnectError, match=r"is revoked in .*known_hosts:2"):
        home_on(address)


@pytest.mark.parametrize("is_binary", [False, True], ids=["public keys", "revocation list"])
def test_revoked_host_keys(server, address, ssh_folder, known_hosts, is_binary):
    revoked = ssh_folder / "revoked"
    (ssh_folder / "config").write_text(f'RevokedHostKeys "{revoked}"\n')
    known_hosts.write_text(line(server))

    def revoke(*keys):
        listing = ssh_folder / "listing" if is_binary else revoked
        listing.write_text("# stolen\n\n" + "".join(f"{public_key(key)} a comment\n" for key in keys))
        if is_binary:
            subprocess.run(["ssh-keygen", "-k", "-f", revoked, listing], check=True, capture_output=True)

    other = make_key(ssh_folder / "other")
    revoke(other)
    assert home_on(address) == server.home
    revoke(other, server.folder / "host_ed25519")
    with pytest.raises(ConnectError, match=r"is revoked in .*revoked"):
        home_on(address)


@pytest.mark.parametrize("content", [None, b"ssh-ed25519 damaged\n", b"SSHKRL\n\0damaged"])
def test_no_key_is_accepted_while_revoked_host_keys_cannot_be_read(server, address, ssh_folder, known_hosts, content):
    revoked = ssh_folder / "revoked"
    (ssh_folder / "config").write_text(f'RevokedHostKeys "{revoked}"\n')
    known_hosts.write_text(line(server))
    if content:
        revoked.write_bytes(content)
    with pytest.raises(ConnectError, match="cannot tell whether RevokedHostKeys"):
        home_on(address)


@pytest.mark.slow
def test_question_on_a_terminal(server, address, known_hosts):
    assert "was not accepted" in log_in_on_terminal(address, ("Trust it", "no"))
    assert not known_hosts.exists()
    assert str(server.home) in log_in_on_terminal(address, ("Trust it", "yes"))
    assert known_hosts.read_text() == line(server)
