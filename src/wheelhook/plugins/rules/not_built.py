"""Explains a release for which piwheels has neither files nor a reason."""

from wheelhook.toolkit import Release, Verdict, hookimpl


@hookimpl
def wheelhook_judge_release(release: Release) -> Verdict | None:
    if not release.unbuilt or release.skip_reason:
        return None
    return Verdict.note("not-built", "piwheels' build failed or is pending")
