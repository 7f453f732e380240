"""Rejects wheels for another Python."""

from wheelhook.toolkit import Cause, Device, DistFile, Verdict, hookimpl


@hookimpl
def wheelhook_judge(file: DistFile, device: Device) -> Verdict | None:
    if not file.is_wheel or not device.python_tags.keys().isdisjoint(file.python_tags):
        return None
    message = f"built for {'-'.join(file.python_tags[0])}, not Python {device.python_minor}"
    return Verdict.reject("python-tag", message, cause=Cause.OTHER_ABI)
