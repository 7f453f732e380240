"""Rejects wheels for another CPU, libc or operating system."""

from wheelhook.toolkit import Cause, Device, DistFile, Verdict, hookimpl


@hookimpl
def wheelhook_judge(file: DistFile, device: Device) -> Verdict | None:
    if not file.is_wheel or not device.platforms.keys().isdisjoint(file.platforms):
        return None
    return Verdict.reject("platform", f"built for {file.platforms[-1]}", cause=Cause.OTHER_PLATFORM)
