"""Whether a module can run on a CPU. IREE checks the architecture late, and the features never."""

from collections.abc import Collection

from boardrun_proto.architectures import ARCHITECTURES
from boardrun_proto.errors import UnfitModuleError
from boardrun_proto.vmfb.module import Module


def check_fit(module: Module, arch: str, features: Collection[str], *, check_features: bool = True) -> list[str]:
    """Raises UnfitModuleError, or returns warnings about a module that will run."""
    architecture = ARCHITECTURES[arch]
    formats = ", ".join(dict.fromkeys(target.format for target in module.targets))
    native = [target for target in module.targets if target.format.endswith(f"-elf-{architecture.iree_name}")]
    if module.targets and not native:
        if not any(target.format.startswith("vmvx") for target in module.targets):
            raise UnfitModuleError(f"the module is compiled for {formats}, but the device is {arch}")
        return [f"the module ({formats}) has no {arch} code, so its counts are those of IREE's VMVX interpreter"]
    # IREE takes the first variant for the architecture, whatever features it needs.
    if native and check_features:
        missing = sorted(native[0].features.intersection(architecture.features).difference(features))
        if missing:
            raise UnfitModuleError(
                f"the module is compiled for CPU features that this {arch} device lacks: {', '.join(missing)} "
                f"(it has {', '.join(features) or 'no optional ones'}); "
                "check_target=False or --no-check-target loads it anyway"
            )
    return []
