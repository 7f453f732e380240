"""A remedy plugin: rescues builds that treat a newer compiler's warnings as errors."""

from wheelhook import BuildFailure, Recipe, Remedy, hookimpl


@hookimpl
def wheelhook_remedy(failure: BuildFailure) -> list[Remedy]:
    if "[-Werror" not in failure.cause:
        return []
    # Unlike -Wno-error, -w wins over a -Werror that comes later in the command.
    recipe = Recipe(variables={"CPPFLAGS": "-w"})
    return [Remedy.cure("the compiler's warnings turned off", recipe)]
