"""Judges a native piwheels wheel by the OS that built it: its tag says nothing of glibc."""

from wheelhook.toolkit import SYSTEMS, Device, DistFile, Verdict, hookimpl

_BUILDERS = {system.builder_abi: system for system in SYSTEMS.values()}


@hookimpl
def wheelhook_judge(file: DistFile, device: Device) -> Verdict | None:
    if not file.is_native or (file.builder_abi is None and file.source != "piwheels"):
        return None
    if device.libc != "glibc":
        message = f"piwheels builds for glibc, and the device has {device.libc}"
        return Verdict.reject("builder-os", message)
    builder = _BUILDERS.get(file.builder_abi or "")
    if builder is None:
        message = "built on an OS that wheelhook doesn't know, so its glibc may be too new"
        return Verdict.suspect("builder-os", message)
    if builder.glibc > device.libc_version:
        message = (
            f"built on {builder.name} with glibc {builder.glibc}, "
            f"and the device has {device.libc_version}"
        )
        return Verdict.suspect("builder-os", message)
    return None
