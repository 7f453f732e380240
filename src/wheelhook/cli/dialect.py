"""Takes pip's and uv's install options under their own names.

Each is passed on, renamed to one of ours, dropped because it changes nothing here, or refused with
what to do instead.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Sequence

import click

from wheelhook.formats.options import is_option, take_option, unabbreviated
from wheelhook.formats.uv_config import without_name
from wheelhook.model.settings import DECLARATIONS, flag_of, other_flags_of

# Our flag for each of theirs. In these tables, a name that ends with = takes a value.
_RENAMED = {
    **{
        theirs + ("" if declared.kind == "switch" else "="): flag_of(name)
        for name, declared in DECLARATIONS.items()
        for theirs in other_flags_of(name)
    },
    "--no-build": "--only-binary=:all:",
    "--no-compile-bytecode": "--no-compile",
    "--no-dependencies": "--no-deps",
    "--ignore-installed": "--force-reinstall",
    "--reinstall-package=": "--reinstall",
    "--requirements-from-script=": "--requirement",
    "--requirements=": "--requirement",
    "-I": "--force-reinstall",
}
_WITHOUT_EFFECT = """
    --check-build-dependencies --color= --compile --compile-bytecode --debug
    --disable-pip-version-check --exists-action= --index-strategy= --managed-python --native-tls
    --no-break-system-packages --no-clean --no-color --no-default-groups --no-dev
    --no-managed-python --no-progress --no-python-downloads --no-python-version-warning
    --no-warn-conflicts --no-warn-script-location --prefer-binary
    --progress-bar= --resume-retries= --root-user-action= --src= --strict --system-certs
    --use-feature= --use-pep517 --yes -y
"""
# Scripts give these to every pip or uv command. One of ours that has no use for them drops them.
_GENERAL = """
    --cache-dir= --cert= --client-cert= --extra-index-url= --index-url= --keyring-provider=
    --link-mode= --no-cache --no-input --offline --piwheels-url= --proxy= --retries= --timeout=
    --trusted-host=
"""
# What to do instead, and the options that it answers.
_ADVICE = {
    "Drop it: every project is built by its backend": "--no-use-pep517",
    "Drop it: hashes are always verified": "--no-verify-hashes",
    "Name the board with --device, as in --device pi4:bookworm-64": """
        --abi= --implementation= --platform= --python-platform=
    """,
    "Name the folder without -e": "--no-editable --no-editable-package=",
    "Run it in that folder": "--directory= --project=",
    "Set UV_CONFIG_FILE": "--config-file=",
    "Set no_proxy='*'": "--no-proxy-env",
    "Use --cert to trust other authorities than the system's and certifi's": "--tls-ca-store=",
    "Use --config-settings": "--global-option= --install-option=",
    "Use --dry-run, or `wheelhook check`": "--check",
    "Use --json": "--output-format= --report=",
    "Use --no-build-isolation, in a command of its own": "--no-build-isolation-package=",
    "Use --pre, or a specifier that names the pre-release": """
        --all-releases= --only-final= --prerelease= --prerelease-package=
    """,
    "Use --refresh": "--refresh-package=",
    "Use -U --group": "--upgrade-group=",
    "Use -r pyproject.toml": "--only-deps",
    "Use -v, and redirect the standard error": "--local-log= --log= --log-file=",
    "Use `wheelhook --version`": "--version -V",
    "Use `wheelhook pip install`": """
        --ignore-requires-python --use-deprecated=
    """,
    "Use `wheelhook sync`": "--exact",
    "Use `wheelhook uv pip install`": """
        --fork-strategy= --no-sources --no-sources-package= --require-build-hashes --resolution=
    """,
    "Write `NAME --config-settings KEY=VALUE` in a requirements file": "--config-settings-package=",
}
_INSTEAD = {name: advice for advice, names in _ADVICE.items() for name in names.split()}
_NAMED_INDEXES = ("--index", "--default-index")


class PipStyleCommand(click.Command):
    """A command that understands pip's and uv's options too."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {
            name: isinstance(parameter, click.Option) and not parameter.is_flag
            for parameter in self.get_params(ctx)
            for name in parameter.opts
            if name.startswith("-")
        }
        if not ctx.resilient_parsing:
            args = list(_translated(args, own, ctx))
        return super().parse_args(ctx, args)


def _translated(typed: Sequence[str], own: dict[str, bool], ctx: click.Context) -> Iterator[str]:
    """The words in our own spelling. `own` says of each of our options whether it takes a value."""
    foreign = [*_RENAMED, *_WITHOUT_EFFECT.split(), *_GENERAL.split(), *_INSTEAD]
    takes_value = {name.removesuffix("="): name.endswith("=") for name in foreign} | own
    words = deque(typed)
    while words and words[0] != "--":
        if not is_option(words[0]):
            yield words.popleft()
            continue
        # uv's takes no value, and means every package.
        if words[0] == "--reinstall" and (len(words) == 1 or words[1].startswith("-")):
            words[0] = "--force-reinstall"
        name, value, raw = take_option(
            words,
            lambda flag: unabbreviated(flag, takes_value),
            lambda name: takes_value.get(name, False),
        )
        if name not in takes_value:
            yield from raw  # for click to refuse
        elif name in own:
            yield from _as_words(name, value)
        else:
            key = f"{name}=" if takes_value[name] else name
            yield from _as_our_option(key, value, own, ctx)
    yield from words


def _as_our_option(
    key: str, value: str | None, own: Collection[str], ctx: click.Context
) -> list[str]:
    """What to pass for one of pip's or uv's options, which may be nothing."""
    name, ours = key.removesuffix("="), _RENAMED.get(key)
    if key in _INSTEAD:
        raise click.UsageError(f"wheelhook has no {name}. {_INSTEAD[key]}.", ctx)
    if ours is None or (ours not in own and ours in _GENERAL.replace("=", "").split()):
        return []
    return _as_words(ours, without_name(value) if value and name in _NAMED_INDEXES else value)


def _as_words(name: str, value: str | None) -> list[str]:
    if value is None:
        return [name]
    return [f"{name}={value}"] if name.startswith("--") else [name, value]
