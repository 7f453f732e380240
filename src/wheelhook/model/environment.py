"""Where an install puts its files."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from wheelhook.model.containers import settle

SCHEMES = ("purelib", "platlib", "scripts", "headers", "data")


@dataclass(frozen=True)
class Environment:
    """Five folders on this machine and the Python that scripts name on the device.

    Bytecode is compiled only if there is an `interpreter`. Packages in `inherited`
    (system site packages) satisfy requirements, but are never changed.
    `root` is where the device's `/` is mounted, if it is an image.
    """

    purelib: Path
    platlib: Path
    scripts: Path
    headers: Path
    data: Path
    shebang: str
    interpreter: Path | None = None
    inherited: tuple[Path, ...] = ()
    root: Path | None = None

    def __post_init__(self) -> None:
        settle(self, inherited=tuple(self.inherited))

    @classmethod
    def in_folder(
        cls,
        folder: str | os.PathLike[str],
        shebang: str = "/usr/bin/env python3",
        interpreter: Path | None = None,
    ) -> Environment:
        """The layout of `--target`."""
        top = Path(folder).absolute()
        return cls(top, top, top / "bin", top / "include", top, shebang, interpreter)

    @classmethod
    def in_image(cls, root: str | os.PathLike[str], venv: str, python_minor: str) -> Environment:
        """The venv that will be at `venv` once the image mounted at `root` has booted."""
        mount = Path(root).absolute()
        top = mount / venv.lstrip("/")
        site = top / f"lib/python{python_minor}/site-packages"
        headers = top / f"include/site/python{python_minor}"
        return cls(
            site, site, top / "bin", headers, top, f"/{venv.strip('/')}/bin/python", root=mount
        )
