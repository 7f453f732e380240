"""PyTorch's own index, which has a build of each version for the CPU and for each kind of GPU."""

from __future__ import annotations

from wheelhook.plugins.sources.indexes import SimpleIndex
from wheelhook.toolkit import (
    BOARDS,
    Device,
    DistFile,
    Release,
    Role,
    Settings,
    Source,
    Verdict,
    Web,
    hookimpl,
    is_pypi,
)

_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
#: These are compiled for one build of torch. The index has old copies of other projects too.
_PROJECTS = ("torch", "torchvision", "torchaudio", "torchcodec")


class PyTorch(SimpleIndex):
    def __init__(self, url: str, device: Device, web: Web) -> None:
        super().__init__(url, web, name="PyTorch", role=Role.PREFERRED)
        self._machine, self.identity = device.machine, f"{url} {device.machine}"
        self.address = ""  # it is public, so no package has to be kept to it

    def releases(self, project: str) -> list[Release] | None:
        listed = super().releases(project) if project in _PROJECTS else None
        return [release for release in listed or () if self._is_for_this_cpu(release)] or None

    def _is_for_this_cpu(self, release: Release) -> bool:
        tags = (tag for file in release.files for tag in file.platforms)
        return any("linux" in tag and tag.endswith(self._machine) for tag in tags)

    def links_page(self, project: str) -> str:
        return f"{self._url}/{project}/"


@hookimpl
def wheelhook_judge(file: DistFile, device: Device) -> Verdict | None:
    """Keep torch 2.10.0 off CPUs that lack ARMv8.1's atomics. No header of its code says so.

    See https://github.com/pytorch/pytorch/issues/176993.
    """
    if file.name != "torch" or file.version.public != "2.10.0" or device.machine != "aarch64":
        return None
    board = BOARDS.get(device.board)
    features = board.emulation.get("cpu", {}).get("features_64", "") if board else ""
    if "manylinux_2_28_aarch64" not in file.platforms or "atomics" in features:
        return None
    message = "crashes with an illegal instruction on an ARMv8.0 CPU, such as a Pi 4's"
    if board and not board.generic:
        return Verdict.reject("pytorch", message)
    return Verdict.last_resort("pytorch", message)


@hookimpl
def wheelhook_sources(settings: Settings, device: Device, web: Web) -> list[Source]:
    backend = settings.torch_backend_on(device)
    is_named = settings.torch_backend != "auto"
    as_index = (is_named or is_pypi(settings.index_url)) and not settings.no_index
    if backend == "pypi" or device.is_32_bit_arm or not (settings.torch_url or as_index):
        return []
    url = settings.torch_url or _CPU_INDEX
    # The other backends' indexes are beside the CPU's.
    return [
        PyTorch(url.removesuffix("cpu") + backend if url.endswith("/cpu") else url, device, web)
    ]
