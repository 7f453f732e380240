"""Gets the bytecode for an install: from the bundle that it comes from, or else by compiling."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Self

from wheelhook.devices.probe import Interpreter, cache_tag_of
from wheelhook.devices.system import find_bytecode_python
from wheelhook.model.wheel import Shipped
from wheelhook.planning.operation import Operation
from wheelhook.store.bytecode import Bytecode, Compiler
from wheelhook.store.disk import flush_file_system
from wheelhook.store.threads import map_in_threads
from wheelhook.store.wheels import StoredWheel


class BytecodeSupply:
    """Provides wheels' bytecode for the operation's device.

    `python` is the device's own, if that runs here; else a matching one is looked for. `shipped`
    is what a bundle offers. See `Compiler` for `is_portable`.
    """

    def __init__(
        self,
        operation: Operation,
        python: Interpreter | None,
        shipped: Sequence[Shipped] = (),
        *,
        rehash: bool = False,
        is_portable: bool = False,
    ) -> None:
        self._operation, self._own_python = operation, python
        self._rehash, self._is_portable = rehash or operation.policy.checks_hashes, is_portable
        self._shipped = {archive.wheel: archive for archive in shipped if self._can_use(archive)}
        self._unpacked: dict[str, Bytecode] = {}
        self._compiler: Compiler | None = None

    def _can_use(self, shipped: Shipped) -> bool:
        if python := self._own_python:
            is_for_it = (shipped.tag, shipped.magic) == (python.cache_tag, python.magic)
        else:
            # That Python can't be asked, but it will ignore bytecode with another magic number.
            is_for_it = shipped.tag == cache_tag_of(self._operation.device)
        return is_for_it and os.path.isfile(shipped.path)

    @functools.cached_property
    def python(self) -> Interpreter | None:
        """The Python that compiles, if there is one."""
        if self._own_python:
            return self._own_python if self._own_python.cache_tag else None

        operation = self._operation
        return find_bytecode_python(
            operation.device,
            operation.system_of,
            operation.store,
            operation.settings,
            operation.reporter,
        )

    def start(self, wheel: StoredWheel) -> None:
        """Begin on a wheel, so that compiling overlaps with other work. One thread at a time."""
        store, is_portable = self._operation.store, self._is_portable
        if wheel.entry in self._unpacked:
            return
        wheel.unpacked(rehash=self._rehash)
        if shipped := self._shipped.get(wheel.file.filename):
            from wheelhook.store.shipping import unpack

            self._unpacked[wheel.entry] = unpack(store, wheel, shipped, is_portable=is_portable)
        elif self.python:
            self._compiler = self._compiler or Compiler(
                store,
                self.python.command,
                f"{self.python.cache_tag}-{self.python.magic}",
                rehash=self._rehash,
                is_portable=is_portable,
                with_tests=self._operation.settings.compile_tests,
            )
            self._compiler.start(wheel)

    def finish(self, wheels: Mapping[str, StoredWheel]) -> dict[str, Bytecode]:
        """Wait for the compiler, and return the bytecode of those wheels that have any."""
        for wheel in wheels.values():
            self.start(wheel)
        reporter, by_entry = self._operation.reporter, dict(self._unpacked)
        if compiler := self._compiler:
            reporter.step("Compiling bytecode", phase="compile")

            def report(name: str, done: int, total: int) -> None:
                reporter.progress(name, "compile", done, total)

            waits = [lambda: by_entry.update(compiler.finish(report))]
            if compiler.is_busy:  # a flush meanwhile leaves the commit less to flush
                waits.append(lambda: flush_file_system(self._operation.store.root))
            map_in_threads(operator.call, waits, len(waits))
        lacking = [name for name, wheel in wheels.items() if wheel.entry not in by_entry]
        if lacking and self._compiler:
            message = f"no bytecode could be written for {', '.join(lacking)}; Python will make it"
            reporter.warn("bytecode", message)
        return {
            name: by_entry[wheel.entry] for name, wheel in wheels.items() if name not in lacking
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._compiler:
            self._compiler.close()
