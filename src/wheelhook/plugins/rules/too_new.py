"""Applies --exclude-newer."""

from wheelhook.toolkit import DistFile, Release, Role, Settings, Verdict, hookimpl, is_local


@hookimpl
def wheelhook_judge(file: DistFile, release: Release, settings: Settings) -> Verdict | None:
    limit = settings.exclude_newer
    if settings.exclude_newer_package:
        limit = dict(settings.exclude_newer_package).get(file.name, limit)
    if limit is None:
        return None
    uploaded = file.upload_time or release.released
    if uploaded is None:
        # A folder of wheels has no dates, and is the user's own choice.
        if file.role is Role.ADDITIVE or is_local(file.url):
            return None
        return Verdict.reject("too-new", f"{file.source} gives no upload time for --exclude-newer")
    if uploaded <= limit:
        return None
    message = f"newer than --exclude-newer {limit:%Y-%m-%d}"
    return Verdict.reject("too-new", message, every_build=True)
