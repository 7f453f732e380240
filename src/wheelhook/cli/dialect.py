"""Takes pip's and uv's install options under their own names.

Each is one of ours, is spelt differently here, changes nothing here, or is answered with what to
do instead.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import click

# In these tables, a name that ends with = takes a value.
_RESPELT = {
    "--allow-insecure-host=": "--trusted-host",
    "--build-constraints=": "--build-constraint",
    "-b=": "--build-constraint",
    "--config-setting=": "--config-settings",
    "--constraints=": "--constraint",
    "--default-timeout=": "--timeout",
    "--no-build": "--only-binary=:all:",
    "--no-cache-dir": "--no-cache",
    "--no-compile-bytecode": "--no-compile",
    "--no-config": "--isolated",
    "--no-dependencies": "--no-deps",
    "--ignore-installed": "--force-reinstall",
    "--pypi-url=": "--index-url",
    "--reinstall-package=": "--reinstall",
    "--require-venv": "--require-virtualenv",
    "--requirements-from-script=": "--requirement",
    "--requirements=": "--requirement",
    "--uploaded-prior-to=": "--exclude-newer",
    "-I": "--force-reinstall",
    "-n": "--no-cache",
}
_WITHOUT_EFFECT = """
    --check-build-dependencies --color= --compile --compile-bytecode --debug
    --disable-pip-version-check --exists-action= --index-strategy= --managed-python --native-tls
    --no-break-system-packages --no-clean --no-color --no-default-groups --no-dev
    --no-managed-python --no-progress --no-python-downloads --no-python-version-warning
    --no-require-hashes --no-warn-conflicts --no-warn-script-location --prefer-binary
    --progress-bar= --resume-retries= --root-user-action= --src= --strict --system-certs
    --use-feature= --use-pep517 --yes -y
"""
# What to do instead, and the options that it answers.
_ADVICE = {
    "Drop it: every project is built by its backend": "--no-use-pep517",
    "Drop it: hashes are always verified": "--no-verify-hashes",
    "Name PyTorch's index with --extra-index-url": "--torch-backend=",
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
        --exclude-newer-package= --excludes= --fork-strategy= --no-sources
        --no-sources-package= --overrides= --require-build-hashes --resolution=
    """,
    "Write `NAME --config-settings KEY=VALUE` in a requirements file": "--config-settings-package=",
}
_INSTEAD = {name: advice for advice, names in _ADVICE.items() for name in names.split()}
_NAMED_INDEXES = {"--index=": "--extra-index-url", "--default-index=": "--index-url"}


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


def _translated(words: Sequence[str], own: dict[str, bool], ctx: click.Context) -> Iterator[str]:
    """The words in our own spelling. `own` says of each of our options whether it takes a value."""
    foreign = [*_RESPELT, *_WITHOUT_EFFECT.split(), *_INSTEAD, *_NAMED_INDEXES]
    takes_value = {name.removesuffix("="): name.endswith("=") for name in foreign} | own
    waiting = list(reversed(words))
    while waiting and waiting[-1] != "--":
        word = waiting.pop()
        name, value = _split(word, takes_value, waiting)
        if name not in takes_value:
            yield word
            continue
        # uv's takes no value, and means every package.
        if name == "--reinstall" and value is None and "".join(waiting[-1:])[:1] in ("", "-"):
            name = "--force-reinstall"
        if takes_value.get(name) and value is None and waiting:
            value = waiting.pop()
        if name in own:
            yield from _spelt(name, value)
        else:
            yield from _in_our_words(name, value, takes_value[name], ctx)
    yield from reversed(waiting)


def _split(word: str, takes_value: dict[str, bool], waiting: list[str]) -> tuple[str, str | None]:
    """An option's whole name, and its value if that is attached. The rest of -Ur is put back."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        # As in pip, any start of a name will do if only one has it.
        starting = [known for known in takes_value if known.startswith(name)]
        if name not in takes_value and len(starting) == 1:
            (name,) = starting
        return name, value if equals else None
    if not re.match(r"-\w.", word) or word[:2] not in takes_value:
        return word, None
    if takes_value[word[:2]]:
        return word[:2], word[2:]
    waiting.append(f"-{word[2:]}")
    return word[:2], None


def _spelt(name: str, value: str | None) -> list[str]:
    if value is None:
        return [name]
    return [f"{name}={value}"] if name.startswith("--") else [name, value]


def _in_our_words(name: str, value: str | None, takes_value: bool, ctx: click.Context) -> list[str]:
    key = f"{name}=" if takes_value else name
    if key in _INSTEAD:
        raise click.UsageError(f"wheelhook has no {name}. {_INSTEAD[key]}.", ctx)
    if key in _NAMED_INDEXES:
        from wheelhook.formats.uv_config import without_name

        return _spelt(_NAMED_INDEXES[key], value and without_name(value))
    return _spelt(_RESPELT[key], value) if key in _RESPELT else []
