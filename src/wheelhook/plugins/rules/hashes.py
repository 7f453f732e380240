"""Lets the user's hashes choose among files.

Checking the bytes is the core's job, not this rule's.
"""

import shlex

from wheelhook.toolkit import Device, DistFile, Request, Verdict, hookimpl


@hookimpl
def wheelhook_judge_request(file: DistFile, request: Request, device: Device) -> Verdict | None:
    if not request.hashes or file.sha256 is None or f"sha256:{file.sha256}" in request.hashes:
        return None
    if not all(pin.startswith("sha256:") for pin in request.hashes):
        return None  # only the bytes can tell
    return Verdict.reject(
        "hash",
        f"the file from {file.source} matches no pinned hash",
        hint=_hint(file, request, device),
    )


def _hint(file: DistFile, request: Request, device: Device) -> str:
    for_device = "" if device.root else f" --device {shlex.quote(device.name)}"
    pins = shlex.quote(request.origin.rpartition(":")[0] or "requirements.txt")
    output = "pylock.toml" if pins.rstrip("'").lower().endswith(".lock") else pins
    return (
        f"{file.filename} from {file.source} fits, "
        "but its hash isn't pinned (it is another build, or was rebuilt):\n"
        f"  sha256:{file.sha256}\n"
        f"If you trust it, add it with: wheelhook lock -r {pins} -o {output}{for_device}"
    )
