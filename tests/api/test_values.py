"""`frozen_dataclass` is held against the standard library's own `dataclass(frozen=True)`."""

import copy
import dataclasses
import inspect
import pickle
from dataclasses import KW_ONLY, FrozenInstanceError, dataclass, field

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import wheelhook
from wheelhook.model.frozen_dataclass import frozen_dataclass


def sample(decorate):
    @decorate
    class Sample:
        """One field of each kind."""

        a: int
        b: int = 1
        unseen: int = field(default=2, compare=False, repr=False)
        unhashed: list = field(default_factory=list, hash=False)
        derived: int = field(init=False)
        _: KW_ONLY
        named: int

        def __post_init__(self):
            object.__setattr__(self, "derived", self.a + self.b)

    return Sample


OURS, USUAL = sample(frozen_dataclass), sample(dataclass(frozen=True))
numbers = st.integers(0, 1)
names = st.sampled_from(["a", "b", "unseen", "unhashed", "derived", "unknown"])
keywords = st.dictionaries(names, numbers, max_size=2)


def outcome(cls, values, named):
    try:
        one = cls(*values, **named)
    except TypeError:
        return "refused"
    seen = [repr(one), dataclasses.asdict(one)]
    for name in "a", "unseen", "unhashed", "named":
        other = dataclasses.replace(one, **{name: 7})
        seen += [repr(other), one == other, one != other, hash(one) == hash(other)]
    return seen


@given(st.lists(numbers, max_size=5), keywords | keywords.map(lambda some: {**some, "named": 0}))
@example([1], {"named": 0})
@example([1], {"named": 0, "a": 0})
@example([1, 1, 1, 1, 1], {"named": 0})
def test_any_call_gives_what_a_usual_dataclass_gives(values, named):
    assert outcome(OURS, values, named) == outcome(USUAL, values, named)


def test_a_wrong_call_names_the_argument():
    with pytest.raises(TypeError, match="build_package'"):
        wheelhook.Recipe(build_package=["gcc"])


def test_each_instance_gets_a_default_of_its_own():
    assert OURS(1, named=0).unhashed is not OURS(1, named=0).unhashed


def test_it_has_the_usual_signature():
    def shape(cls):
        parameters = inspect.signature(cls).parameters.values()
        return [(one.name, one.kind, one.default is one.empty) for one in parameters]

    assert shape(OURS) == shape(USUAL)


@pytest.mark.parametrize("name", ["a", "new"])
def test_it_refuses_every_change(name):
    one = OURS(1, named=0)
    with pytest.raises(FrozenInstanceError):
        setattr(one, name, 2)
    with pytest.raises(FrozenInstanceError):
        delattr(one, name)


def test_a_public_value_can_be_copied_pickled_and_matched():
    file = wheelhook.DistFile("six-1.0-py3-none-any.whl", "https://example.test/six.whl")
    for twin in copy.copy(file), copy.deepcopy(file), pickle.loads(pickle.dumps(file)):
        assert (twin, twin.name) == (file, "six")
    assert file != file.filename
    assert wheelhook.DistFile.__match_args__[:2] == ("filename", "url")


def test_a_program_can_subclass_a_public_value():
    @dataclass(frozen=True)
    class Noted(wheelhook.Recipe):
        note: str = ""

    class Tagged(wheelhook.Recipe):
        def __init__(self, tag):
            self.tag = tag
            super().__init__(run_packages=["git"])

    assert Noted("why", run_packages=["git"]).run_packages == ("git",)
    assert (Tagged("x").tag, Tagged("x").run_packages) == ("x", ("git",))
    assert list(inspect.signature(Tagged).parameters) == ["tag"]
    with pytest.raises(FrozenInstanceError):
        Tagged("x").run_packages = ()


def test_a_subclass_with_slots_has_its_fields_settled():
    @dataclass(frozen=True, slots=True)
    class Small(wheelhook.Recipe):
        pass

    assert Small(run_packages=["git"]).run_packages == ("git",)
