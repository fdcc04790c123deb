"""The files that turn unpacked Debian packages into a system that boots to an SSH server."""

from collections.abc import Mapping
from dataclasses import dataclass

USER = "board"
USER_ID = 1000
_INIT = f"""#!/bin/busybox sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sys /sys
mkdir -p /dev/pts /dev/shm /run/sshd
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
chmod 1777 /tmp
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
[ ! -b /dev/vdb ] || mount -t ext4 /dev/vdb /home || exit
mkdir -p /home/{USER}
chown {USER} /home/{USER}
exec /sbin/start
"""
FILES = {
    "init": _INIT,
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/group": f"root:x:0:\n{USER}:x:{USER_ID}:\nnogroup:x:65534:\n",
    "etc/passwd": (
        "root:*:0:0::/root:/bin/sh\n"
        "sshd:*:100:65534::/run/sshd:/bin/false\n"
        f"{USER}:*:{USER_ID}:{USER_ID}::/home/{USER}:/bin/sh\n"
    ),
}


@dataclass(frozen=True)
class SshServer:
    package: str
    files: Mapping[str, str]
    ready: str  # its words on the console


def _start_script(command: str) -> str:
    return f"#!/bin/sh\n{command}\nexit\n"  # the shell stays, to reap orphans


_SSHD_CONFIG = """HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/authorized_keys
PasswordAuthentication no
KbdInteractiveAuthentication no
"""
OPENSSH = SshServer(
    "openssh-server",
    {"sbin/start": _start_script("/usr/sbin/sshd -D -e"), "etc/ssh/sshd_config": _SSHD_CONFIG},
    "Server listening on",
)
# Debian 13's OpenSSH starts two more programs for each login, which is slow under emulation.
DROPBEAR = SshServer(
    "dropbear-bin",
    {"sbin/start": _start_script("dropbear -F -E -s -W 1048576 -r /etc/ssh/host_key.dropbear -D /etc/ssh")},
    "Not backgrounding",
)
