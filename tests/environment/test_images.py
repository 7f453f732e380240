"""A venv inside a mounted image. tests/real has one that is then run."""

import os
from pathlib import Path

import pytest
from support import MANY_64, PI5, V6, V7, elf, installed, run, snapshot, write

SITE = "image/opt/venv/lib/python3.11/site-packages"


@pytest.fixture(autouse=True)
def image():
    """What is read of 32-bit Raspberry Pi OS. Its links are absolute, as on a real card."""
    write("image/usr/bin/python3.11", elf("v6"))
    os.symlink("/usr/bin/python3.11", "image/usr/bin/python3")
    libc = elf("v6") + b"stable release version 2.36."
    write("image/usr/lib/arm-linux-gnueabihf/libc.so.6", libc)
    write("image/etc/os-release", "ID=raspbian\nVERSION_CODENAME=bookworm\n")
    write("image/etc/rpi-issue", "Raspberry Pi reference")
    status = "Package: {}\nStatus: install ok installed\nArchitecture: armhf\nVersion: {}\n\n"
    packages = status.format("python3.11", "3.11.2-6") + status.format("libgomp1", "12")
    write("image/var/lib/dpkg/status", packages)


def test_the_image_says_what_fits_and_what_is_there(cli, piwheels):
    metadata = "Metadata-Version: 2.1\nName: camera\nVersion: 0.3\n"
    write("image/usr/lib/python3/dist-packages/camera-0.3.dist-info/METADATA", metadata)
    piwheels.wheel("app", "3.0", MANY_64)
    piwheels.wheel("app", "2.0", V7)
    piwheels.wheel(
        "app", "1.0", V6, requires=["camera"], scripts=["app"], apt=["libgomp1", "libtiff6"]
    )
    plan = cli("install", "app", "--image", "image", "--json").json
    assert (plan["device"]["python"], plan["device"]["os"]) == ("3.11.2", "bookworm")
    assert plan["apt"] == ["libtiff6"]
    assert installed(SITE) == {"app": "1.0 piwheels"}
    assert Path("image/opt/venv/bin/app").read_text().startswith("#!/opt/venv/bin/python\n")
    assert os.readlink("image/opt/venv/bin/python") == "/usr/bin/python3"
    assert "site-packages = true" in Path("image/opt/venv/pyvenv.cfg").read_text()
    for state in snapshot("image").values():
        assert os.getcwd().encode() not in (state[1] if isinstance(state[1], bytes) else b"")

    cli("upgrade", "--image", "image", "--device", "pi4:bookworm-32")
    assert installed(SITE) == {"app": "2.0 piwheels"}
    cli("rollback", "--image", "image")
    assert installed(SITE) == {"app": "1.0 piwheels"}


def test_a_named_venv_is_synced_and_links_stay_inside_the_image(cli, pypi, tmp_path):
    pypi.wheel("lib")
    os.symlink(tmp_path / "outside", "image/srv")
    cli("sync", write("pins.txt", "lib==1.0"), "--image", "image", "--python", "/srv/app")
    assert installed(f"image{tmp_path}/outside/app") == {"lib": "1.0 pypi"}
    assert not os.path.exists("outside")


@pytest.mark.parametrize("link", ["lib", "bin", "bin/activate", "pyvenv.cfg", ".wheelhook-history"])
def test_a_link_out_of_the_image_is_refused(cli, pypi, tmp_path, link):
    pypi.wheel("lib", scripts=["lib"])
    os.mkdir("outside")
    os.makedirs(os.path.dirname(f"image/opt/venv/{link}"))
    os.symlink(tmp_path / "outside/part", f"image/opt/venv/{link}")
    assert "out of the image" in cli("install", "lib", "--image", "image", status=2).err
    assert os.listdir("outside") == []


def test_the_boards_users_can_read_whatever_our_umask(cli, pypi):
    pypi.wheel("lib", scripts=["lib"])
    before = os.umask(0o077)
    try:
        cli("install", "lib", "--image", "image")
    finally:
        os.umask(before)
    paths = [path for path in Path("image/opt").rglob("*") if not path.is_symlink()]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o644, 0o755}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize("place", ["--image=image --python=/home/pi/v", "--venv", "--target=libs"])
def test_what_root_installs_for_a_user_is_that_users(cli, pypi, monkeypatch, place):
    home = Path("image/home/pi").absolute()
    home.mkdir(parents=True)
    os.chown(home, 1234, 5678)
    if "image" not in place:
        monkeypatch.chdir(home)
    for version in "1.0", "2.0":
        pypi.wheel("lib", version, scripts=["lib"])
        cli("install", f"lib=={version}", "--refresh", *place.split())
    states = [path.lstat() for path in home.rglob("*")]
    assert {(state.st_uid, state.st_gid) for state in states} == {(1234, 5678)}
    assert all(path.stat().st_nlink == 1 for path in home.rglob("*.py"))


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("--image .", "has no /usr/bin/python3"),
        (f"--image image --device {PI5}", "Drop or correct --device"),
        ("--image image --python venv", "path on the board"),
        ("--image image --python /usr/bin/python3", "is no venv"),
        ("--image image --target libs", "--target"),
        ("--image image --apt", "install the system packages there"),
    ],
)
def test_a_mistake_is_named_and_the_image_left_alone(cli, pypi, flags, told):
    pypi.wheel("lib")
    before = snapshot("image")
    assert told in cli("install", "lib", *flags.split(), status=2).err
    assert snapshot("image") == before


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_its_venv_can_be_activated_twice_and_deactivated(cli, pypi, shell):
    pypi.wheel("lib")
    cli("install", "lib", "--image", "image")
    activate = ". image/opt/venv/bin/activate"
    steps = f'{activate}; {activate}; echo $PATH; deactivate; echo $PATH "${{VIRTUAL_ENV-none}}"'
    said = run(f"/bin/{shell}", "-euc", f"PATH=/bin; {steps}")
    assert said.splitlines() == ["/opt/venv/bin:/bin", "/bin none"]
