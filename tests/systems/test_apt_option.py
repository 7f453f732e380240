"""`--apt`, with the real apt and dpkg at work on a system in a folder."""

import fcntl
import os
import subprocess
from pathlib import Path

import pexpect
import pytest
from ssh_boards import SSHD, Boards
from support import attempt, installed, run, write


@pytest.fixture
def system(archives, keys, indexes, tmp_path, monkeypatch):
    """A new card: it knows an archive, and has never fetched the archive's lists."""
    root = tmp_path / "system"
    for folder in "var/lib/dpkg", "var/lib/apt/lists/partial", "var/cache/apt", "var/log/apt":
        (root / folder).mkdir(parents=True)
    write(root / "var/lib/dpkg/status", "")
    url = archives.publish("debian", ["libnew9 libbase9", "libbase9", "librival9 !libnew9"])
    keyring = keys.save("debian", "key.gpg")
    write(root / "etc/apt/sources.list", f"deb [signed-by={keyring}] {url} bookworm main\n")
    forced = "--force-not-root", "--force-architecture", "--force-bad-path", "--log=/dev/null"
    settings = [
        f'Dir "{root}"',
        f'Dir::State::Status "{root}/var/lib/dpkg/status"',
        'APT::Architecture "armhf"',
        'APT::Sandbox::User "root"',
        *(f'DPkg::Options:: "{option}"' for option in (f"--root={root}", *forced)),
    ]
    monkeypatch.setenv("APT_CONFIG", str(write(tmp_path / "apt.conf", ";\n".join([*settings, ""]))))
    write("bin/sudo", '#!/bin/sh\nshift; exec "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    return root


def headers(system):
    return sorted(path.stem for path in system.glob("usr/include/*.h"))


def test_old_lists_are_updated_and_the_size_is_told(system, piwheels, site):
    piwheels.wheel("lib", apt=["libnew9"])
    done = attempt("wheelhook", "install", "lib", "--apt", "--target", site)
    assert done.returncode == 0, done.stderr
    assert "apt will install 2 packages (" in done.stderr
    assert " to download, " in done.stderr
    assert headers(system) == ["libbase9", "libnew9"]
    assert installed(site).keys() == {"lib"}


@pytest.mark.parametrize(
    ("needed", "cause"),
    [("librival9", "would remove libnew9"), ("libunknown9", "Unable to locate package")],
)
def test_nothing_is_removed_and_a_failure_stops_the_install(system, piwheels, site, needed, cause):
    for arguments in ["update"], ["install", "--yes", "libnew9"]:
        subprocess.run(["apt-get", *arguments], check=True, capture_output=True)
    piwheels.wheel("lib", apt=[needed])
    done = attempt("wheelhook", "install", "lib", "--apt", "--target", site)
    assert (done.returncode, cause in done.stderr) == (5, True), done.stderr
    assert headers(system) == ["libbase9", "libnew9"]
    assert installed(site) == {}


@pytest.mark.parametrize("lock", ["var/lib/dpkg/lock-frontend", "var/lib/apt/lists/lock"])
def test_another_apt_is_waited_for(system, piwheels, site, lock):
    piwheels.wheel("lib", apt=["libnew9"])
    held = os.open(system / lock, os.O_CREAT | os.O_WRONLY)
    fcntl.lockf(held, fcntl.LOCK_EX)
    command = ["wheelhook", "install", "lib", "--apt", "--target", site]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        has_waited = any("which is using apt" in line for line in process.stderr)
        os.close(held)
        said = process.stderr.read()
    assert (has_waited, process.returncode) == (True, 0), said
    assert headers(system) == ["libbase9", "libnew9"]


def test_it_is_refused_for_another_device(cli):
    done = cli(
        "install", "lib", "--apt", "--target", "other", "--device", "pi4:bookworm-32", status=2
    )
    assert "would change this machine" in done.err


def test_an_apt_that_is_set_to_be_quiet_still_installs(system, piwheels, site):
    write("apt.conf", Path("apt.conf").read_text() + 'quiet "2";\n')
    piwheels.wheel("lib", apt=["libnew9"])
    assert attempt("wheelhook", "install", "lib", "--apt", "--target", site).returncode == 0
    assert headers(system) == ["libbase9", "libnew9"]


# It takes a password as sudo does, and then stays open.
SUDO = """#!/bin/sh
if [ "$1" = --validate ]; then
    [ "$2" = --askpass ] && [ "$("$SUDO_ASKPASS" Password:)" = raspberry ] && touch ~/open
else
    [ -e ~/open ] && shift && exec unshare --map-root-user "$@"
fi
"""


@pytest.mark.rest
@pytest.mark.skipif(os.geteuid() or not os.path.exists(SSHD), reason="needs root and sshd")
@pytest.mark.parametrize("login", ["PubkeyAuthentication no", ""], ids=["password", "key"])
def test_a_deployment_asks_for_one_yes_and_one_password(system, piwheels, tmp_path, login):
    piwheels.wheel("app", scripts=["app"], apt=["libnew9"])
    boards = Boards(tmp_path / "ssh")
    write("bin/sudo", SUDO)
    before = f"export APT_CONFIG={tmp_path}/apt.conf PATH={tmp_path}/bin:$PATH:/usr/sbin"
    as_a_user = "unshare --map-user=1000 --map-group=1000"
    boards.add("garden", settings=login, before=before, prefix=as_a_user)
    # Only this sshd sees the password.
    hashed = run("openssl", "passwd", "-6", "raspberry").strip()
    shadow = write("shadow", f"root:{hashed}:20000:0:99999:7:::\n").absolute()
    mount = f'mount --bind {shadow} /etc/shadow && exec "$@"'
    variables = {**os.environ, "PATH": f"{boards.bin}:{os.environ['PATH']}"}
    with boards.serving("unshare", "--mount", "sh", "-c", mount, "sh"):
        terminal = pexpect.spawn("wheelhook deploy app --to garden", env=variables, timeout=120)
        answers, asked = {"[Pp]assword[^\n]*: ": "raspberry", "Install them there": "y"}, []
        while (found := terminal.expect([*answers, pexpect.EOF])) < len(answers):
            asked.append(answer := list(answers.values())[found])
            terminal.sendline(answer)
        assert terminal.wait() == 0, terminal.before
    assert sorted(asked) == ["raspberry", "y"] and headers(system) == ["libbase9", "libnew9"]
