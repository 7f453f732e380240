"""The plugins that answer from tables: wheelhook's own data files, and the user's configuration."""

from collections.abc import Sequence

from packaging.version import Version

from wheelhook.hookspecs import hookimpl
from wheelhook.model.device import Device
from wheelhook.model.facts import BOARDS, OS_RELEASES, Board, OsRelease
from wheelhook.model.recipe import ModuleProvider, Recipe
from wheelhook.model.recipe_tables import MODULES, RECIPES, RecipeTable, Subject
from wheelhook.model.releases import Release
from wheelhook.model.settings import Settings
from wheelhook.model.verdict import Verdict


class Boards:
    """Gives the boards and OS releases that make up devices' names."""

    @hookimpl
    def wheelhook_devices(self, settings: Settings) -> list[Board | OsRelease]:
        boards, releases = {**BOARDS, **settings.board}, {**OS_RELEASES, **settings.os}
        return [*boards.values(), *releases.values()]


class _Warnings:
    """Gives the warnings and stand-ins of some of the recipes."""

    def _is_mine(self, table: RecipeTable) -> bool:
        raise NotImplementedError

    @hookimpl
    def wheelhook_stand_ins(self, settings: Settings) -> dict[str, str | Sequence[str]]:
        tables = [*RECIPES.items(), *settings.recipe.items()]
        pairs = [
            (name, own.stand_in or own.fuller_builds) for name, own in tables if self._is_mine(own)
        ]
        return {name: new for name, new in pairs if new}

    @hookimpl
    def wheelhook_judge_release(
        self, release: Release, name: str, device: Device, settings: Settings
    ) -> Verdict | None:
        for table in settings.recipe.get(name), RECIPES.get(name):
            if not (table and self._is_mine(table)):
                continue
            if warning := table.warning_for(_subject(device, settings, release.version)):
                return Verdict.warn(table.rule, warning)
        return None


class Gpio(_Warnings):
    """Warns of the libraries that can't drive a board's pins, and lets others stand in for them."""

    def _is_mine(self, table: RecipeTable) -> bool:
        return table.rule == "gpio"


class Recipes(_Warnings):
    """Gives the built-in recipes, and every other warning and stand-in."""

    def _is_mine(self, table: RecipeTable) -> bool:
        return table.rule != "gpio"

    @hookimpl
    def wheelhook_recipe(
        self, name: str, version: Version, device: Device, settings: Settings
    ) -> Recipe | None:
        table = RECIPES.get(name)
        return table.recipe_for(_subject(device, settings, version)) if table else None


class Modules:
    """Says what provides a module that Python has dropped, or that is a Raspberry Pi's own."""

    @hookimpl
    def wheelhook_module(
        self, name: str, device: Device, settings: Settings
    ) -> ModuleProvider | None:
        release = settings.os.get(device.os) or OS_RELEASES.get(device.os)
        can_use_debians = release and release.family == "debian" and release.has_python_of(device)
        for module, table in [*settings.module.items(), *MODULES.items()]:
            if name != module and name not in table.aliases:
                continue
            requirement, package = table.providers_for(_subject(device, settings))
            package = package if can_use_debians else ""
            if requirement or package:
                return ModuleProvider(requirement=requirement, debian_package=package)
        return None


def _subject(device: Device, settings: Settings, version: Version | None = None) -> Subject:
    board = settings.board.get(device.board) or BOARDS.get(device.board)
    return Subject(device, [device.board, *(board.aliases if board else ())], version)
