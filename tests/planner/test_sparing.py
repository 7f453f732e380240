"""An install doesn't break what works."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from support import PI4, PI5, V7, elf, installed, write

from wheelhook import Environment, NoFitError
from wheelhook.testing import build_wheel
from wheelhook.toolkit import repaired_specifiers

OLD_API = b"\0_ARRAY_API\0numpy.core._multiarray_umath\0"


def built_with_numpy_2(oldest, padding=0, code="v6"):
    message = f"against NumPy C-API version 0x%x (NumPy {oldest}) but the running NumPy"
    return (
        elf(code) + bytes(padding) + OLD_API + f"numpy._core._multiarray_umath\0{message}".encode()
    )


def said(plan):
    return "\n".join(warning.message for warning in plan.warnings)


def versions(folder):
    return {name: text.split()[0] for name, text in installed(folder).items()}


class TestInheritedPackages:
    @pytest.fixture
    def session(self, make_session, pypi, site, tmp_path):
        pypi.wheel("arrays", "1.24", V7, files={"arrays/_core.abi3.so": elf("v6")})
        pypi.wheel("typing", "4.4")
        pypi.wheel("camera", requires=["arrays", "typing"])
        make_session(target="system").install("camera")
        pypi.wheel("arrays", "2.0", V7)
        pypi.wheel("typing", "4.9")
        return make_session(
            environment=replace(Environment.in_folder(site), inherited=(tmp_path / "system",))
        )

    def stock(self, pypi, needs):
        pypi.wheel("vision", "4.0", requires=[needs.partition(">")[0]])
        pypi.wheel("vision", "5.0", requires=[needs])

    @pytest.mark.parametrize("needs", ["arrays>=2", "typing>=4.9"])
    def test_a_version_that_keeps_them_is_preferred(self, session, pypi, site, needs):
        self.stock(pypi, needs)
        assert "vision 4.0 was chosen, not 5.0: that would hide the system's" in said(
            session.install("vision")
        )
        assert versions(site) == {"vision": "4.0"}

    @pytest.mark.parametrize(("needs", "vision"), [("arrays>=2", "4.0"), ("typing>=4.9", "5.0")])
    def test_only_a_compiled_one_is_worth_a_stale_version(self, session, pypi, site, needs, vision):
        self.stock(pypi, needs)
        pypi.release("vision", "4.0", released="2020-01-01 00:00:00")
        session.install("vision")
        assert versions(site)["vision"] == vision

    def test_one_that_must_be_hidden_has_its_dependents_named(self, session, pypi):
        self.stock(pypi, "arrays>=2")
        warning = said(session.install("vision>=5"))
        assert "arrays 2.0 hides the system's 1.24" in warning
        assert warning.endswith("in this venv: camera")

    def test_one_that_is_upgraded_by_name_moves(self, session, site):
        session.install("arrays", upgrade=True)
        assert versions(site) == {"arrays": "2.0"}


def test_an_upgrade_goes_as_far_as_installed_packages_allow(make_session, pypi, site):
    pypi.wheel("client", requires=["lib<2"])
    pypi.wheel("lib", "1.0")
    session = make_session()
    session.install("client")
    pypi.wheel("lib", "1.5")
    pypi.wheel("lib", "2.0")
    assert (
        said(session.install("lib", upgrade=True))
        == "lib 1.5 was chosen, not 2.0: client 1.0 requires lib<2"
    )
    assert "client 1.0 requires lib<2" in said(session.install("lib", upgrade=True))
    assert versions(site)["lib"] == "1.5"
    with pytest.raises(NoFitError, match=r"but lib would become 2\.0"):
        session.install("lib==2.0")


class TestNumpy:
    @pytest.fixture(autouse=True)
    def stock(self, pypi):
        pypi.wheel("numpy", "1.26")
        pypi.wheel("numpy", "2.4")
        pypi.wheel(
            "lite",
            tag=V7,
            requires=["numpy>=1.23"],
            files={"lite/_run.abi3.so": elf("v6") + OLD_API},
        )

    @pytest.mark.parametrize(
        "order", [[["lite"]], [["numpy"], ["lite"]], [["lite"], ["numpy"]]], ids=str
    )
    def test_an_old_module_keeps_numpy_below_2(self, make_session, site, order):
        for names in order:
            plan = make_session().install(names, upgrade=True)
        assert versions(site)["numpy"] == "1.26"
        assert "_run.abi3.so was built for numpy 1" in said(plan)

    def test_a_module_for_numpy_2_names_both_apis(self, make_session, pypi, site):
        module = elf("v6") + OLD_API + b"numpy._core._multiarray_umath\0"
        pypi.wheel("lite", "2.0", V7, requires=["numpy"], files={"lite/_run.abi3.so": module})
        make_session().install("lite")
        assert versions(site)["numpy"] == "2.4"

    @pytest.mark.parametrize("options", [{}, {"no_deps": True}])
    def test_the_pair_is_refused_even_when_asked_for(self, make_session, options):
        with pytest.raises(NoFitError, match=r"lite 1\.0 needs numpy<2"):
            make_session().install(["lite", "numpy>=2"], **options)

    def test_a_pair_that_is_there_already_is_found_and_parted(self, make_session, site):
        careless = make_session(disable_plugin=["numpy-abi"])
        with pytest.raises(NoFitError, match="built for numpy 1"):
            make_session().install(careless.resolve("lite"))
        careless.install("lite")
        (finding,) = make_session().check()
        assert finding.fix.startswith("wheelhook install 'numpy<2'")
        make_session().install("lite")
        assert versions(site)["numpy"] == "1.26"

    @pytest.fixture
    def arrow(self, pypi):
        def publish(**options):
            for version, oldest in ("25.0", "1.23"), ("26.0", "2.0"):
                files = {"arrow/_lib.abi3.so": built_with_numpy_2(oldest)}
                pypi.wheel("arrow", version, V7, files=files, **options)

        return publish

    @pytest.mark.parametrize("requires", [[], ["numpy"]], ids=str)
    @pytest.mark.parametrize(
        "order",
        [
            [["lite", "arrow"]],
            [["arrow", "lite"]],
            [["lite"], ["arrow"]],
            [["arrow"], ["lite", "arrow"]],
            [["arrow"], ["lite"]],
            [["arrow", "numpy"], ["lite"]],
        ],
        ids=str,
    )
    def test_a_module_for_numpy_2_gives_way_to_an_old_one(
        self, make_session, arrow, site, order, requires
    ):
        arrow(requires=requires)
        for names in order:
            make_session().install(names)
        assert versions(site) == {"arrow": "25.0", "lite": "1.0", "numpy": "1.26"}
        assert make_session().check() == ()

    def test_only_a_numpy_that_is_present_is_constrained(self, make_session, arrow, site):
        arrow()
        make_session().install("arrow")
        assert versions(site) == {"arrow": "26.0"}
        with pytest.raises(NoFitError, match=r"arrow 26\.0 needs numpy>=2\.0"):
            make_session().install(["arrow>=26", "numpy<2"])

    def test_a_library_that_is_bundled_in_several_copies_counts(self, make_session, pypi):
        copies = ["lib/libopenblas.so", "lib/libopenblas.so.0"]
        files = dict.fromkeys(copies, built_with_numpy_2("2.0", code="openblas"))
        pypi.wheel("lib", tag=V7, files={**files, "lib/_run.abi3.so": elf("uses-openblas")})
        with pytest.raises(NoFitError, match=r"libopenblas\.so\.0 was built for numpy 2\.0"):
            make_session().install(["lib", "numpy<2"])

    def test_a_package_from_a_path_is_not_moved(self, make_session, arrow):
        arrow(requires=["numpy"])
        files = {"arrow/_lib.abi3.so": built_with_numpy_2("2.0")}
        build_wheel("arrow", "26.0", V7, requires=["numpy"], files=files).save("own")
        make_session().install(f"own/arrow-26.0-{V7}.whl")
        with pytest.raises(NoFitError, match="by keeping arrow"):
            make_session().install("lite")

    @pytest.mark.parametrize(
        ("requires", "modules", "constraint"),
        [
            (["numpy>=1.21"], {"_a": "2.0"}, "numpy>=2.0"),
            (["numpy>=2"], {"_a": "2.3"}, "numpy>=2.3"),
            (['numpy>=2; extra == "arrays"'], {"_a": "2.0"}, "numpy>=2.0"),
            (['numpy>=2; python_version >= "3.9"'], {"_a": "2.0"}, None),
            (["numpy>=1.21"], {"_a": "2.0", "_b": "1.20"}, None),
            ([], {"_a": "2.0", "_b": "1.23"}, "numpy>=1.23"),
            ([], {"numpy_glue": "2.0"}, "numpy>=2.0"),
        ],
    )
    def test_the_constraint_is_the_least_that_the_metadata_does_not_imply(
        self, make_session, pypi, site, requires, modules, constraint
    ):
        files = {
            f"lib/{name}.abi3.so": built_with_numpy_2(oldest, 2**20 if "numpy" in name else 0)
            for name, oldest in modules.items()
        }
        pypi.wheel("lib", tag=V7, requires=requires, files=files)
        pypi.wheel("numpy", "1.19")
        asked = ["lib", "numpy==1.19"]
        if constraint:
            with pytest.raises(NoFitError, match=f"lib 1.0 needs {constraint}:"):
                make_session().install(asked, no_deps=True)
        else:
            make_session().install(asked, no_deps=True)


class TestStandIns:
    @pytest.fixture(autouse=True)
    def stock(self, pypi):
        for name in "RPi.GPIO", "rpi-lgpio", "other":
            pypi.wheel(name, "0.7", files={"RPi/GPIO.py": name})
        pypi.wheel("reader", requires=["RPi.GPIO>=0.7"])
        pypi.wheel("modern", requires=["rpi-lgpio"])

    @pytest.mark.parametrize(
        "steps",
        [
            [["rpi-lgpio", "reader"]],
            [["rpi-lgpio"], ["reader"]],
            [["reader"], ["rpi-lgpio"]],
            [["reader", "modern"]],
            [["rpi-lgpio"], ["RPi.GPIO"]],
        ],
        ids=str,
    )
    def test_rpi_lgpio_stands_in_by_itself(self, make_session, site, steps):
        for names in steps:
            make_session().install(names)
        assert (site / "RPi/GPIO.py").read_text() == "rpi-lgpio"
        assert "rpi_gpio" not in installed(site)
        assert make_session().check() == ()

    def test_any_project_can_stand_in_and_goes_on_doing_so(self, cli, site):
        place = ["--target", site, "--device", PI4]
        cli("install", "other", *place)
        assert (
            "other stands in for rpi-gpio"
            in cli("install", "reader", "--replace", "RPi.GPIO=other", *place).err
        )
        cli("install", "-U", "--reinstall", "other", "reader", *place)
        cli("check", *place)
        assert installed(site).keys() == {"other", "reader"}

    def test_the_board_itself_agrees_with_a_replacement_in_a_bundle(self, cli, python):
        write("board.json", cli("device", "--json").out.replace("this-machine", "kitchen"))
        cli(
            "bundle", "reader", "--replace", "rpi-gpio=other", "--device=board.json", "--no-compile"
        )
        cli("sync", "bundle", "--python", python)
        cli("check", "--python", python)

    def test_a_lock_holds_the_stand_in(self, make_session, site):
        make_session(replace=["rpi-gpio=rpi-lgpio"]).lock("reader")
        make_session().sync("pylock.toml")
        assert installed(site).keys() == {"reader", "rpi_lgpio"}

    @pytest.mark.parametrize(
        ("device", "is_told"),
        [(PI5, True), ("cm5:bookworm-64", True), (PI4, True), ("pi4:bullseye-32", False)],
    )
    def test_a_pi_5_or_a_recent_kernel_is_told(self, make_session, device, is_told):
        assert (
            '`replace="rpi-gpio=rpi-lgpio"`'
            in said(make_session(device, allow_broken=True).resolve("reader"))
        ) is is_told

    def test_a_saved_pi_5_is_told(self, cli):
        write("board.json", cli("device", PI5, "--json").out.replace(PI5, "kitchen"))
        assert (
            "can't drive a Pi 5"
            in cli("install", "reader", "--dry-run", "--device", "board.json", status=1).err
        )


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("lib (>=5.1.*)", "lib>=5.1"),
        ("lib2>=1.0<2", "lib2>=1.0,<2"),
        ("lib!=~5.0", "lib!=5.0.*"),
        ("lib!=3.0*", "lib!=3.0.*"),
        ("lib>='2.7'; os_name == 'posix'", "lib>=2.7; os_name == 'posix'"),
        ("lib (>dev)", "lib>0.0.0dev"),
    ],
)
def test_old_specifiers_are_read_as_meant(written, meant):
    assert Requirement(repaired_specifiers(written)) == Requirement(meant)


@given(
    st.lists(
        st.sampled_from([">=1.0", "<2", "!=1.5.*", "==3.*", "~=1.4", ">1!2.post1"]), max_size=4
    )
)
def test_a_sound_specifier_is_left_alone(clauses):
    text = f"lib3{','.join(clauses)}; python_version>='3'"
    assert repaired_specifiers(text) == text


def test_an_old_specifier_is_used_with_a_warning(make_session, pypi, site):
    pypi.wheel("config", requires=["yaml (>=5.1.*)"], requires_python=">=3.6.*")
    pypi.wheel("config", "2.0", requires_python=">=4.0.*")
    pypi.wheel("yaml", "5.1")
    warnings = said(make_session().install("config"))
    assert "was read as yaml>=5.1" in warnings
    assert "was read as >=3.6" in warnings
    assert versions(site) == {"config": "1.0", "yaml": "5.1"}
