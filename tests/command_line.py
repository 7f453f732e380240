"""The command line, in this process. No other test file knows where it is in the source."""

import click

from wheelhook.cli.main import run, wheelhook


def run_command(*arguments):
    """The command's exit status."""
    return run(list(map(str, arguments)))


def parse(*arguments):
    """What the real parser makes of a command, which isn't run. It may raise click.UsageError."""
    command, words = wheelhook, list(arguments)
    context = click.Context(wheelhook, **wheelhook.context_settings)
    while isinstance(command, click.Group):
        name, command, words = command.resolve_command(context, words)
        if not isinstance(command, click.Group):
            context = command.make_context(name, words, parent=context)
        elif not words:
            break
    return context.params
