"""The address schemes, and all that the rest of the host knows of each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scheme:
    module: str  # in this package; its `reach(address, caller)` is a context manager for an Endpoint or a Redirect
    form: str
    is_private: bool = False  # each connection starts a device of its own, so nobody else can be waiting for it
    is_remote: bool = False  # the target alone names a board on the network
    reserves: bool = False  # reaching the device already keeps others from it
    path_options: tuple[str, ...] = ()  # those that name files of this host


SCHEMES = {
    "local": Scheme("local", "local", is_private=True),
    "grpc": Scheme("remote", "grpc://HOST:PORT", is_remote=True, path_options=("token_file",)),
    "grpcs": Scheme("remote", "grpcs://HOST:PORT", is_remote=True, path_options=("token_file", "ca")),
    "ssh": Scheme(
        "ssh",
        "ssh://[USER@]HOST[:PORT]",
        is_remote=True,
        path_options=("key", "known_hosts", "config", "wheels"),
    ),
    "qemu": Scheme("qemu", "qemu:MACHINE", is_private=True),
    "rtl": Scheme("rtl", "rtl:CORE", is_private=True),
    "gdb": Scheme("gdb", "gdb://HOST:PORT"),
    "labgrid": Scheme("labgrid.scheme", "labgrid:KEY=VALUE", reserves=True),
}
UNKNOWN = Scheme("", "")
FORMS = ", ".join(scheme.form for scheme in SCHEMES.values())
IREE_DRIVERS = ("local-sync", "local-task")  # which users of iree-run-module type for a device
