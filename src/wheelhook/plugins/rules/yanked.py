"""Rejects what its author withdrew, unless the user pinned it."""

from wheelhook.toolkit import DistFile, Release, Request, Verdict, hookimpl


@hookimpl
def wheelhook_judge_request(file: DistFile, release: Release, request: Request) -> Verdict | None:
    if not (file.yanked or release.yanked):
        return None
    message = f'yanked: "{release.yank_reason}"' if release.yank_reason else "yanked"
    if request.pinned:
        return Verdict.warn("yanked", message)
    hint = f"To take it although it is yanked, pin it yourself: {file.name}=={file.version}"
    return Verdict.reject("yanked", message, hint=hint, every_build=release.yanked)
