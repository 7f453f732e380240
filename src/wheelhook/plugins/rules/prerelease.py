"""Holds pre-releases back, unless they are asked for or nothing else fits."""

from wheelhook.toolkit import Release, Request, Settings, Verdict, hookimpl


@hookimpl
def wheelhook_judge_request(
    release: Release, request: Request, settings: Settings
) -> Verdict | None:
    if not release.version.is_prerelease or settings.pre or request.specifier.prereleases:
        return None
    return Verdict.last_resort("prerelease", "a pre-release, taken only when no final release fits")
