"""Keeps source builds, which can take hours on a Pi, for when the user asks."""

from wheelhook.toolkit import Cause, DistFile, Settings, Verdict, hookimpl


@hookimpl
def wheelhook_judge(file: DistFile, settings: Settings) -> Verdict | None:
    if file.is_wheel and settings.wants_source(file.name):
        hint = f"Or drop --no-binary for {file.name}."
        return Verdict.reject("source-only", "a wheel, and --no-binary is set", hint=hint)
    if file.is_wheel or settings.may_build(file.name):
        return None
    hint = (
        f"To build {file.name} {file.version} from source, which may take long, "
        f"run with --build {file.name}."
    )
    message = "source code, which is built only under --build"
    return Verdict.reject("source-only", message, hint=hint, cause=Cause.NEEDS_BUILD)
