"""All that differs from one emulated Linux board to another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LinuxMachine:
    arch: str  # as `uname -m` prints it
    debian_arch: str
    suite: str
    python: tuple[int, int]  # the suite's
    kernel_package: str  # it must have NVMe and ext4 built in, since there is no initramfs
    packages: tuple[str, ...]  # what the agent needs
    qemu_package: str
    default_cpu: str
    cpu_pattern: str  # those of the CPUs in `-cpu help` that can boot the kernel
    console: str

    @property
    def qemu(self) -> str:
        return f"qemu-system-{self.arch}"


AARCH64 = LinuxMachine(
    arch="aarch64",
    debian_arch="arm64",
    suite="bookworm",
    python=(3, 11),
    kernel_package="linux-image-cloud-arm64",
    packages=("python3", "libstdc++6"),
    qemu_package="qemu-system-arm",
    default_cpu="cortex-a53",
    cpu_pattern=r"cortex-a(35|[5-7]\d+\w*)|neoverse-\w+|a64fx|max",
    console="ttyAMA0",
)
