"""All that differs from one emulated Linux board to another."""

from dataclasses import dataclass

from boardrun.cores.qemu.guest_files import DROPBEAR, OPENSSH, SshServer


@dataclass(frozen=True)
class LinuxMachine:
    arch: str  # as `uname -m` prints it
    debian_arch: str
    suite: str
    python: tuple[int, int]  # the suite's
    has_agent: bool  # if not, it is reached with `offload`
    kernel_package: str
    packages: tuple[str, ...]  # what the agent needs
    ssh_server: SshServer
    qemu: str
    qemu_package: str
    default_cpu: str
    cpu_pattern: str  # those of the CPUs in `-cpu help` that can boot the kernel
    kernel_options: str


AARCH64 = LinuxMachine(
    arch="aarch64",
    debian_arch="arm64",
    suite="bookworm",
    python=(3, 11),
    has_agent=True,
    kernel_package="linux-image-cloud-arm64",
    packages=("python3", "libstdc++6"),
    ssh_server=OPENSSH,
    qemu="qemu-system-aarch64",
    qemu_package="qemu-system-arm",
    default_cpu="cortex-a53",
    cpu_pattern=r"cortex-a(35|[5-7]\d+\w*)|neoverse-\w+|a64fx|max",
    kernel_options="console=ttyAMA0 sysctl.kernel.perf_event_paranoid=2",
)
RISCV64 = LinuxMachine(
    arch="riscv64",
    debian_arch="riscv64",
    suite="trixie",
    python=(3, 13),
    has_agent=False,
    kernel_package="linux-image-riscv64",
    packages=(),
    ssh_server=DROPBEAR,
    qemu="qemu-system-riscv64",
    qemu_package="qemu-system-riscv64",
    default_cpu="rv64",
    cpu_pattern=r"rv64|max|sifive-u54",
    # Without Sscofpmf the kernel's cycles cannot be left out, and a user may count those only at level 1.
    kernel_options="console=ttyS0 sysctl.kernel.perf_event_paranoid=1",
)
