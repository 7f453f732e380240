"""Finds proof that something would not work after a change. Mere suspicion is left to warnings."""

from __future__ import annotations

import ast
import functools
import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from packaging.version import Version

from wheelhook.environment.graph import PackageGraph
from wheelhook.model.errors import Blocker, BrokenError, WayOut
from wheelhook.model.imports import SearchPath, parse_source
from wheelhook.model.names import project_in
from wheelhook.model.plan import Plan
from wheelhook.model.requirements import readable_requirements, unmet, with_replacements
from wheelhook.model.verdict import Effect, Verdict, as_rejections
from wheelhook.model.wheel import Metadata, Wheel
from wheelhook.planning.imports.modules import prefixes
from wheelhook.planning.imports.reading import certain_imports, is_stray, loaded_files, main_modules
from wheelhook.planning.operation import Operation
from wheelhook.planning.review import PackageSet, Review
from wheelhook.planning.undeclared import is_plugin_for

if TYPE_CHECKING:
    from wheelhook.planning.imports.trial import Result

# An import that fails in one of these ways doesn't fail for want of the board's hardware.
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError", "SyntaxError", "AttributeError")
_NAMESPACE_STUB = re.compile(rb"extend_path|declare_namespace")


def fault(project: str, rule: str, message: str, hint: str, system_package: str = "") -> Verdict:
    return Verdict(
        rule, message, Effect.REJECT, hint, project=project, system_package=system_package
    )


def stop_for(
    operation: Operation, faults: Sequence[Verdict], versions: Mapping[str, Version]
) -> None:
    """Raise BrokenError if there is a fault. If the user overrules that, each is a warning."""
    if operation.settings.allow_broken:
        for each in faults:
            operation.reporter.warn(each.rule, f"{each.project}: {each.message}")
    elif faults:
        packages = sorted({each.system_package for each in faults} - {""})
        lines = [f"  {each.project}: {each.message}" for each in faults]
        lines += dict.fromkeys(
            each.hint for each in faults if each.hint and not each.system_package
        )
        if packages:
            lines.append(
                f"Pass `install_apt`, or run: {operation.system.install_command(packages)}"
            )
        raise BrokenError(
            "\n".join(lines),
            blockers=[
                Blocker(each.project, versions.get(each.project), (), "broken") for each in faults
            ],
            rejections=[
                rejection
                for each in faults
                for rejection in as_rejections(each.project, versions.get(each.project), [each])
            ],
            apt=packages,
            ways_out=[WayOut("To go on all the same, pass `allow_broken`.")],
        )


# Imports


def import_faults(
    operation: Operation, packages: PackageSet, review: Review, requested: Collection[str]
) -> Iterator[Verdict]:
    """Why the `requested` packages certainly can't be imported."""
    if not (review.lacks or review.verdicts or review.trials or review.system_lacks):
        return
    wheels = {name: present.wheel for name, present in packages.staying.items()}
    wheels |= {name: inspected.wheel for name, inspected in packages.new.items()}
    imported = functools.cache(lambda: _certainly_imported(operation, wheels, requested))
    is_here = operation.device.root == "/"
    # Elsewhere, system packages are the user's next step. Here, they have to be there now.
    lacking = review.missing_packages if is_here and not operation.installs_system_packages else ()

    # A folder for a board has that board's Python. One for this machine may be beside any venv.
    search_path = packages.search_path or SearchPath()
    is_python_known = search_path.is_known or bool(
        search_path.folders and not operation.device.root
    )
    for lack, words in [*review.lacks, *review.system_lacks]:
        is_application = lack.project == operation.application
        is_vital = lack.stops == "import" or (lack.stops == "main command" and is_application)
        if not (is_python_known and is_vital) or lack.is_doubtful or lack.project not in imported():
            continue
        if words.system_package and words.system_package not in lacking:
            continue
        if lack.requirement and operation.settings.no_undeclared_deps:
            continue  # the user has said that it may be left out
        hint = (
            ""
            if lack.requirement or lack.debian_package or lack.advice
            else "Install the package that has it too."
        )
        yield fault(lack.project, "import", words.message, hint, words.system_package)

    for verdict in review.verdicts if is_here else ():
        name, package = verdict.project, verdict.system_package
        if not verdict.filenames or (package and package not in lacking) or name not in imported():
            continue
        with_command = name == operation.application
        if loaded_files(wheels[name], operation.device, with_command=with_command) & set(
            verdict.filenames
        ):
            yield fault(name, verdict.rule, verdict.message, "", package)

    for name, result in review.trials.items():
        if name in requested and is_failed_import(operation, wheels[name], result):
            package = next((each for each in result.apt if each in lacking), "")
            hint = f"Ask for another version of {name}, or of the package that it fails in."
            yield fault(name, "try", str(result.failure), hint, package)


def top_level(metadata: Mapping[str, Metadata]) -> set[str]:
    """The projects that none of the others always requires, and that someone must have wanted."""
    lines = (line for each in metadata.values() for line in each.get_all("Requires-Dist"))
    return metadata.keys() - {project_in(line) for line in lines if "extra" not in line}


def is_failed_import(operation: Operation, wheel: Wheel, result: Result) -> bool:
    """Whether a tried import would fail on the device too, and not for want of its application."""
    error = result.failure.error if result.failure else ""
    missing = re.match(r"ModuleNotFoundError: No module named '(\w+)", error)
    if not error or (missing and is_plugin_for(wheel, missing[1])):
        return False
    return operation.device.root == "/" or error.startswith(_IMPORT_ERRORS)


def _certainly_imported(
    operation: Operation, wheels: Mapping[str, Wheel], requested: Collection[str]
) -> set[str]:
    """The requested packages, and those whose main modules importing them certainly loads."""
    reached = [name for name in requested if name in wheels]
    for name in reached:
        wheel, is_application = wheels[name], name == operation.application
        modules = {
            prefix
            for item in certain_imports(wheel, operation.device)
            if len(item.choices) == 1
            and (not item.start or (item.command == "main" and is_application))
            for module in item.choices[0]
            for prefix in prefixes(module)
        }
        for other in map(project_in, wheel.metadata.get_all("Requires-Dist")):
            is_new = other in wheels and other not in reached
            if is_new and modules.intersection(main_modules(wheels[other], operation.device)):
                reached.append(other)
    return set(reached)


# Requirements


def broken_dependents(plan: Plan, installed: PackageGraph) -> Iterator[Verdict]:
    """The environment's own packages whose requirements hold now, and wouldn't afterwards."""
    added = {package.name: package.version for package in plan.packages}
    for dependent, requirement in installed.broken_by(added, plan.removed):
        name = requirement.name
        if (
            name in added
            and not dependent.inherited
            and requirement.allows(installed.versions[name])
        ):
            message = f"requires {requirement}, but {name} would become {added[name]}"
            hint = f"Name {dependent.name} too, to have them resolved together, or uninstall it."
            yield fault(dependent.name, "conflict", message, hint)


def unmet_by_lock(operation: Operation, packages: PackageSet) -> Iterator[Verdict]:
    """The requirements that a list which is meant to be complete leaves unmet on this device."""
    staying = {name: present.distribution for name, present in packages.staying.items()}
    in_force = operation.replacements.in_force(staying, packages.versions)
    metadata = {
        name: staying[name].metadata for name in packages.kept if not staying[name].inherited
    }
    metadata |= {name: inspected.wheel.metadata for name, inspected in packages.new.items()}
    for name in sorted(metadata):
        declared = readable_requirements(metadata[name], operation.device, "", operation.overrides)
        for line in unmet(with_replacements(declared, in_force, of=name), packages.versions):
            has = packages.versions.get(line.name)
            message = f"requires {line} on this device, but the lock has {has or 'none'}"
            yield fault(name, "requirement", message, "Lock again with this `device`.")


# Files


def clashing_modules(packages: PackageSet) -> Iterator[Verdict]:
    """The new packages that would put other code in a module that another package has."""
    owners: dict[str, Wheel] = {}
    clashes: dict[tuple[str, str], str] = {}
    site = (
        packages.search_path.folders[0]
        if packages.search_path and packages.search_path.folders
        else ""
    )
    leaving = {member for wheel in packages.leaving for member in wheel.members}

    @functools.cache
    def installed_owners() -> dict[str, Wheel]:
        own = [each for each in packages.staying.values() if not each.distribution.inherited]
        return {member: present.wheel for present in own for member in present.wheel.members}

    is_there = functools.cache(lambda path: bool(site) and os.path.exists(f"{site}/{path}"))
    for name, (_, wheel) in sorted(packages.new.items()):
        for member in wheel.members:
            other = owners.setdefault(member, wheel)
            # Every RECORD is read only for a file that is there, and that no leaving package has.
            may_be_there = other is wheel and is_there(member.partition("/")[0])
            if may_be_there and member not in leaving and is_there(member):
                other = installed_owners().get(member, wheel)
            pair = name, other.file.name
            if other is not wheel and pair not in clashes and _differ(member, wheel, other):
                clashes[pair] = member
    for (name, other_name), member in clashes.items():
        message = f"has other code in {member} than {other_name} has, and would overwrite that"
        hint = f'Use a venv for each or, if one does for both, `replace="{other_name}={name}"`.'
        yield fault(name, "overlap", message, hint)


def _differ(member: str, first: Wheel, second: Wheel) -> bool:
    """Whether two wheels' copies of a file are a module that is used, with different code."""
    top = member.partition("/")[0].partition(".")[0]
    is_used = not is_stray(top.lstrip("_")) and top != "__init__" and "/tests/" not in member
    if not (is_used and member.endswith((".py", ".so"))):
        return False
    with first.open(member) as one, second.open(member) as another:
        if member.endswith(".so"):
            digests = (
                hashlib.file_digest(cast("Any", each), "sha256").digest() for each in (one, another)
            )
            return len(set(digests)) > 1
        sources = one.read(), another.read()
    is_package = member.endswith("/__init__.py")
    return len({_code_in(source, is_package) for source in sources}) > 1


def _code_in(source: bytes, is_package: bool) -> str | bytes:
    """What importing a module does. Every way to declare a namespace is the same."""
    tree = parse_source(source)
    if tree is None:
        return source
    if is_package and _NAMESPACE_STUB.search(source) and len(tree.body) <= 3:
        return ""
    statements = tree.body[1:] if ast.get_docstring(tree) is not None else tree.body
    return "".join(ast.dump(each) for each in statements if not _is_idle_on_import(each))


def _is_idle_on_import(statement: ast.stmt) -> bool:
    match statement:
        case ast.ImportFrom("__future__"):
            return True
        case ast.Assign([ast.Name("__version__" | "__author__" | "__license__")], ast.Constant()):
            return True  # only a label
        case ast.If(
            ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), _, []
        ):
            return True
    return False
