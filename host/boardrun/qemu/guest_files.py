"""The files that turn unpacked Debian packages into a system that boots to sshd."""

USER, USER_ID = "board", 1000
KERNEL_MODULES = ("virtio", "virtio_ring", "virtio_mmio", "virtio_blk", "failover", "net_failover", "virtio_net")
READY = "Server listening on"  # sshd's words, on the console

_INIT = f"""#!/bin/busybox sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm /run/sshd
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
chmod 1777 /tmp
# The modules' dependencies change between kernels, so no order is assumed.
for pass in 1 2 3; do
  for module in /modules/*; do insmod $module 2>/dev/null && rm $module; done
done
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
[ ! -b /dev/vda ] || mount -t ext4 /dev/vda /home || exit
mkdir -p /home/{USER}
chown {USER} /home/{USER}
exec /sbin/start
"""
# The shell stays, to reap orphans.
_START = """#!/bin/sh
/usr/sbin/sshd -D -e
exit
"""
_SSHD_CONFIG = """HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/authorized_keys
PasswordAuthentication no
KbdInteractiveAuthentication no
"""
FILES = {
    "init": _INIT,
    "sbin/start": _START,
    "etc/ssh/sshd_config": _SSHD_CONFIG,
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/group": f"root:x:0:\n{USER}:x:{USER_ID}:\nnogroup:x:65534:\n",
    "etc/passwd": (
        "root:*:0:0::/root:/bin/sh\n"
        "sshd:*:100:65534::/run/sshd:/bin/false\n"
        f"{USER}:*:{USER_ID}:{USER_ID}::/home/{USER}:/bin/sh\n"
    ),
}
