"""The public values are frozen dataclasses."""

import copy
import pickle
from dataclasses import FrozenInstanceError

import pytest

import wheelhook


def test_a_wrong_call_names_the_argument():
    with pytest.raises(TypeError, match="build_package'"):
        wheelhook.Recipe(build_package=["gcc"])


def test_a_public_value_refuses_every_change():
    recipe = wheelhook.Recipe(run_packages=["git"])
    with pytest.raises(FrozenInstanceError):
        recipe.run_packages = ()
    with pytest.raises(FrozenInstanceError):
        del recipe.run_packages
    assert recipe.run_packages == ("git",)


def test_a_public_value_can_be_copied_pickled_and_matched():
    file = wheelhook.DistFile("six-1.0-py3-none-any.whl", "https://example.test/six.whl")
    for twin in copy.copy(file), copy.deepcopy(file), pickle.loads(pickle.dumps(file)):
        assert (twin, twin.name) == (file, "six")
    assert file != file.filename
    assert wheelhook.DistFile.__match_args__[:2] == ("filename", "url")
