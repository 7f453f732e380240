"""The requirements that a script states in a comment of its own, as PEP 723 has it."""

import re
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelhook.disk.text import locate, parse_toml, read_text, table
from wheelhook.inputs.pyproject import Pyproject
from wheelhook.inputs.requirements_file import Inputs
from wheelhook.model.errors import InputError

_EXAMPLE = '  # /// script\n  # dependencies = ["gpiozero"]\n  # ///'


def add_script(path: Path, inputs: Inputs) -> None:
    """Add what a script asks for to `inputs`. None of it is run."""
    text = _metadata(read_text(path), path)
    data = parse_toml(text, str(path))
    if {"index", "index-url", "extra-index-url"} & table(data, "tool", "uv").keys():
        raise InputError(
            f"{locate(text, path, 'index')}: a script's own index can't be followed. "
            "Move it to uv.toml, or pass --extra-index-url."
        )
    project = {"dependencies": data.get("dependencies", [])}
    Pyproject(text, path, inputs, {**data, "project": project}).add_dependencies(())
    if "requires-python" in data:
        origin = locate(text, path, "requires-python")
        try:
            inputs.pythons[origin] = SpecifierSet(str(data["requires-python"]))
        except InvalidSpecifier:
            raise InputError(f'{origin}: write requires-python like ">=3.11".') from None


def _metadata(source: str, path: Path) -> str:
    """The TOML in the script's block, on the lines that it has in the script."""
    lines = [line.rstrip() for line in source.splitlines()]
    if lines.count("# /// script") != 1:
        fault = "has more than one" if "# /// script" in lines else "has no"
        raise InputError(f"{path} {fault} block of requirements. It needs one like:\n{_EXAMPLE}")
    start = end = lines.index("# /// script") + 1
    closing = None
    while end < len(lines) and re.match("#( |$)", lines[end]):
        closing = end if lines[end] == "# ///" else closing
        end += 1
    if closing is None:
        raise InputError(f"{path}:{start}: the block isn't closed. End it with the line `# ///`.")
    return "\n" * start + "\n".join(line[2:] for line in lines[start:closing])
