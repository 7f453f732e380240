"""Passes on why piwheels doesn't build a release.

That says nothing against the main index's wheels.
"""

from wheelhook.toolkit import DistFile, Release, Verdict, hookimpl


@hookimpl
def wheelhook_judge_release(release: Release) -> Verdict | None:
    if not release.skip_reason:
        return None
    return Verdict.note("skip-reason", f'piwheels skips it: "{release.skip_reason}"')


@hookimpl
def wheelhook_judge(file: DistFile, release: Release) -> Verdict | None:
    reason = release.skip_reason.strip().lower()
    if file.source != "piwheels" or reason in ("", "binary only"):
        return None
    if reason == "deleted":
        message = "deleted from PyPI, though piwheels still lists it"
        return Verdict.reject("skip-reason", message, every_build=True)
    message = f'piwheels has since stopped building it: "{release.skip_reason}"'
    return Verdict.warn("skip-reason", message)
