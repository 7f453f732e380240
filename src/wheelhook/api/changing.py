"""The operations that change an environment, or say how they would."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from wheelhook.api.context import Context
from wheelhook.install import transaction
from wheelhook.install.installation import Installation
from wheelhook.install.installed import Distribution, distributions
from wheelhook.job import Job, Services
from wheelhook.model.environment import Environment
from wheelhook.model.errors import InputError, InstallError
from wheelhook.model.names import is_project_name, normalise
from wheelhook.model.plan import Plan
from wheelhook.model.requirements import Requirements
from wheelhook.model.wants import Want
from wheelhook.planning.artifacts import Artifacts
from wheelhook.planning.pins import Pins
from wheelhook.planning.planner import Goal, Outcome, Planner
from wheelhook.resolve.dependencies import unmet
from wheelhook.store.wheels import StoredWheel


class How(NamedTuple):
    upgrade: bool = False
    reinstall: tuple[str, ...] = ()
    no_deps: bool = False
    exact: bool = False
    dry_run: bool = False
    bytecode: bool = True
    break_system_packages: bool = False


def change(context: Context, asked: Requirements | Plan, how: How) -> Plan:
    with context.operation() as services:
        job, goal = _goal(context, services, asked, how)
        if how.dry_run:
            environment = context.environment(required=False)
            if environment:
                transaction.mend(environment, services.reporter)
            installed = distributions(environment) if environment else {}
            return Planner(job, context.builder).plan(goal._replace(installed=installed)).plan

        environment = context.writable_environment(break_system_packages=how.break_system_packages)
        python = context.interpreter() if how.bytecode and environment.interpreter else None
        rehash = any(want.hashes for want in goal.wants) or goal.require_hashes
        with (
            transaction.exclusively(environment, services.reporter),
            Installation(job.services, environment, python, rehash=rehash) as installation,
        ):
            installed = distributions(environment)
            if isinstance(asked, Plan):
                outcome = _adopt(context, job, asked, installed)
            else:
                outcome = Planner(job, context.builder, installation).plan(goal._replace(installed=installed))
            _spare_ourselves(outcome.plan, environment)
            installation.commit(*outcome)
        return _announced(outcome.plan, environment, job.services)


def _goal(context: Context, services: Services, asked: Requirements | Plan, how: How) -> tuple[Job, Goal]:
    if isinstance(asked, Plan):
        return Job(services, asked.device, sources=[]), Goal([])
    services, inputs, lock = context.read(asked, services)
    if bad := [name for name in how.reinstall if not is_project_name(name)]:
        raise InputError(f"--reinstall takes a project's name, not {bad[0]!r}. Give the version as a requirement.")
    reinstall = set(map(normalise, how.reinstall))
    if lock:
        from wheelhook.planning.locked import locked_goal

        job, goal = locked_goal(lock, services, context.device, asked.extras, asked.groups)
        return job, goal._replace(exact=how.exact, reinstall=reinstall)
    for want in inputs.wants if how.exact else ():
        if not (want.is_pinned or want.url):
            raise InputError(
                f"{want.origin}: sync doesn't resolve, and {want} is not pinned. Run `wheelhook lock` first."
            )
    wants = [*inputs.wants, *map(Want, sorted(reinstall - {want.name for want in inputs.wants}))]
    if not wants and not how.exact:
        services.reporter.warn("input", "there is nothing to install: no requirement was given")
    require_hashes = services.settings.require_hashes or any(want.hashes for want in [*wants, *inputs.constraints])
    goal = Goal(
        wants, inputs.constraints, {}, {}, how.upgrade, reinstall, how.no_deps, how.exact, False, require_hashes
    )
    return Job(services, context.device), goal


def wheels_for(context: Context, services: Services, asked: Requirements | Plan) -> Iterable[StoredWheel]:
    job, goal = _goal(context, services, asked, How())
    if isinstance(asked, Plan):
        return _wheels_of(context, job, asked).values()
    return Planner(job, context.builder).plan(goal).wheels.values()


def _wheels_of(context: Context, job: Job, plan: Plan) -> dict[str, StoredWheel]:
    artifacts = Artifacts(job, Pins(), context.builder)
    return {package.name: artifacts.wheel(package.file) for package in plan.packages}


def _adopt(context: Context, job: Job, plan: Plan, installed: Mapping[str, Distribution]) -> Outcome:
    """A plan that was made earlier, if it still holds here."""
    if not context.device.runs_wheels_of(plan.device):
        raise InputError(f"the plan is for {plan.device}, not for {context.device}. Resolve again.")
    for name, version in plan.unchanged.items():
        if name not in installed or installed[name].version != version:
            raise InstallError(f"the plan counts on {name} {version}, which is no longer installed. Resolve again.")
    wheels = _wheels_of(context, job, plan)
    removed = {
        n: one.version for n, one in installed.items() if not one.inherited and (n in wheels or n in plan.removed)
    }
    return Outcome(replace(plan, removed=removed), wheels)


def _spare_ourselves(plan: Plan, environment: Environment) -> None:
    if "wheelhook" in plan.removed and all(package.name != "wheelhook" for package in plan.packages):
        with contextlib.suppress(OSError):
            if os.path.samefile(environment.data, sys.prefix):
                raise InstallError(
                    "this would remove wheelhook from the venv that it runs in. Give it its own, with pipx."
                )


def _announced(plan: Plan, environment: Environment, services: Services) -> Plan:
    plan = replace(plan, warnings=tuple(dict.fromkeys([*plan.warnings, *services.reporter.warnings])))
    if plan.packages or plan.removed:
        services.plugins.hook.wheelhook_installed(plan=plan, environment=environment, settings=services.settings)
    return plan


def remove(context: Context, names: Iterable[str], *, break_system_packages: bool) -> Plan:
    with context.operation() as services:
        reporter = services.reporter
        environment = context.writable_environment(break_system_packages=break_system_packages)
        with transaction.exclusively(environment, reporter):
            installed, removed = distributions(environment), {}
            for name in map(normalise, names):
                if name not in installed:
                    reporter.warn("uninstall", f"{name} is not installed")
                elif installed[name].inherited:
                    reporter.warn("uninstall", f"{name} belongs to the system, in {installed[name].site}, and stays")
                else:
                    removed[name] = installed[name].version
            versions = {name: one.version for name, one in installed.items() if name not in removed}
            for name in versions if removed else ():
                for want in unmet(installed[name].metadata, versions, context.device):
                    if want.name in removed:
                        reporter.warn("conflict", f"{name} still requires {want}")
            plan = Plan(context.device, removed=removed)
            Installation(services, environment, None).commit(plan, {})
        return _announced(plan, environment, services)
