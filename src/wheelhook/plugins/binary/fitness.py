"""Rejects a wheel whose compiled code can't run on the device."""

from collections.abc import Iterator

from wheelhook.plugins.binary.contents import (
    Code,
    basename,
    bundled_names,
    code_in,
    names_a_machine,
)
from wheelhook.plugins.binary.headers import rejection
from wheelhook.plugins.binary.linked import judge_dropped, judge_time
from wheelhook.toolkit import Binary, Device, Verdict, Wheel, elf_machine, hookimpl


@hookimpl
def wheelhook_inspect(wheel: Wheel, device: Device) -> Verdict | None:
    code = code_in(wheel, device)
    if code.damaged:
        return Verdict.reject("binary", f"{basename(code.damaged[0])} is a damaged library")
    if not (wheel.file.is_native or code.optional):
        return None
    bundled = bundled_names(wheel)
    for builds in _essentials(wheel, code, device):
        rejections = [rejection(member, builds[member], device, bundled) for member in builds]
        if rejections and all(rejections):
            return rejections[0]
    if not wheel.file.is_native:
        return _judge_pure(wheel, code, device)
    return Verdict.clear("builder-os", "its ELF headers fit the device")


@hookimpl(specname="wheelhook_inspect")
def wheelhook_inspect_links(wheel: Wheel, device: Device) -> Verdict | None:
    if not wheel.file.is_native:
        return None
    code = code_in(wheel, device)
    return judge_dropped(wheel, code, device) or judge_time(wheel, code, device)


def _essentials(wheel: Wheel, code: Code, device: Device) -> Iterator[dict[str, Binary]]:
    """Groups of alternative files. The wheel works only if one file in every group can load."""
    # numpy marks the modules that choose their code at run time as ARMv8, beside plain ones.
    chooses = any(
        binary.arm_level != 8
        for member, binary in code.imported.items()
        if not basename(member).startswith("lib")
    )
    for member, binary in sorted(code.imported.items()):
        is_excused = chooses and binary.arm_level == 8
        yield {member: binary._replace(arm_level=None) if is_excused else binary}

    for name in sorted(set(map(basename, code.for_machine))):
        yield {path: binary for path, binary in code.for_machine.items() if basename(path) == name}

    if wheel.file.is_native and not code.imported:
        # It loads its libraries by hand, or is a program. One build that can run is enough.
        ours, unlabelled = {}, {}
        for member, binary in sorted(code.optional.items()):
            if binary.machine == elf_machine(device.machine):
                ours[member] = binary
            elif not names_a_machine(member) and (binary.needed or ".so" in member):
                unlabelled[member] = binary
        yield ours or unlabelled


def _judge_pure(wheel: Wheel, code: Code, device: Device) -> Verdict | None:
    """Judge a pure wheel's libraries, unless they name their machines, as a debugger's do."""
    machines = {binary.machine for binary in code.optional.values()}
    if elf_machine(device.machine) in machines or any(map(names_a_machine, code.optional)):
        return None
    member = min(code.optional)
    name = basename(member)
    if wheel.file.source == "piwheels" and machines == {"arm"} and device.machine == "aarch64":
        return Verdict.reject("binary", f"piwheels compiled its {name} for 32 bits")
    message = f"its {name} is {code.optional[member].machine} code, which the device can't load"
    return Verdict.warn("binary", message)
