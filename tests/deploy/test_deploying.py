"""`deploy`, through a real ssh and sshd."""

import os
import random
import shlex
import zipfile

import pexpect
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import installed, run, write

from wheelhook import Session
from wheelhook.devices import remote, remote_script
from wheelhook.store.disk import folder_lock
from wheelhook.testing import build_sdist, build_wheel

NOISE = random.Random(0).randbytes(1_000_000)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounts a file system")
AS_A_USER = "unshare --map-user=1000 --map-group=1000"


def app(body, version="1.0", requires=()):
    """The application's wheel, most of which never changes."""
    members = {"app/__init__.py": f"def main():\n    {body}\n", "app/model.bin": NOISE}
    wheel = build_wheel("app", version, scripts=["app"], requires=requires, files=members)
    return wheel.save("dist")


def started(home):
    return run(home / ".local/bin/app").strip()


def test_an_application_is_deployed_updated_and_rolled_back(cli, pypi, boards):
    # A login script may print, and a home may have any name and a module of any name.
    home = boards.add("garden", before="printf Welcome", home="it's $(here)")
    write(home / "json.py", "raise SystemExit('not the real one')")
    pypi.wheel("lib", "1.0")
    said = cli("deploy", app("print('one')", requires=["lib"]), "--to", "garden").out
    assert "installed 2 packages" in said and started(home) == "one"
    assert boards.traffic("garden")[0] == 1

    pypi.wheel("lib", "2.0")
    update = app("print('two')", "1.1", requires=["lib"])
    (ended,) = cli("deploy", update, "--to", "garden", "--refresh", "--json").json["deployments"]
    assert [package["name"] for package in ended["result"]["packages"]] == ["app"]
    assert started(home) == "two" and boards.traffic("garden")[1] < 50_000
    assert [path.name for path in home.glob(".local/share/*/deployed/app/app-*")] == [update.name]

    assert "went back to app 1.0" in cli("deploy", "app", "--to", "garden", "--rollback").out
    assert started(home) == "one"


def test_a_list_with_no_application_is_refused(cli, pypi, boards):
    boards.add("garden")
    pypi.wheel("lib")
    listed = write("requirements.txt", "lib")
    assert "Name it, or its folder" in cli("deploy", "-r", listed, "--to=garden", status=2).err


@pytest.mark.rest
def test_the_project_is_the_default_and_its_lock_holds(cli, pypi, boards):
    home = boards.add("garden")
    for version in "1.0", "2.0":
        pypi.wheel("lib", version)
    run("tar", "xf", build_sdist("app").save("dist"), "--strip-components=1")
    build_wheel("app", scripts=["app"], requires=["lib"]).save(".")
    cli("lock", "-c", write("old.txt", "lib<2"))
    cli("deploy", "--to", "garden")
    assert installed(home / ".local/share/wheelhook/tools")["lib"] == "1.0 pypi"


@pytest.mark.rest
def test_a_bundle_is_deployed_with_no_index_and_a_failed_health_check_is_undone(cli, pypi, boards):
    home = boards.add("garden")
    pypi.wheel("lib")
    cli("bundle", app("print('one')", requires=["lib"]), "-o", "good")
    cli("bundle", app("raise SystemExit('\\x1b[2Junwell')"), "-o", "bad")
    health = 'app && echo "it\'s $((1 + 1))" > checked'
    cli("deploy", "./good", "--to", "garden", "--health", health, "--no-index", "--no-cache")
    assert (home / "checked").read_text() == "it's 2\n"
    said = cli("deploy", "./bad", "--to", "garden", "--health", health, status=1).err
    assert "unwell" in said and "\x1b" not in said and started(home) == "one"


@pytest.mark.rest
def test_boards_share_a_build_and_one_that_fails_stops_no_other(cli, pypi, boards):
    homes = [boards.add("shed"), boards.add("garden")]
    boards.add("locked", settings=f"IdentityFile {boards.folder}/other_key")
    pypi.sdist("gpio")
    wheel, hosts = app("print('one')", requires=["gpio"]), ["--to=shed", "--to=garden"]
    assert "wheelhook deploy --build gpio " in cli("deploy", wheel, *hosts, status=1).err
    done = cli("deploy", wheel, "--to=locked", *hosts, "--build=gpio", "--no-input", status=3)
    assert [line.split()[0] for line in done.out.splitlines()] == ["locked", "shed", "garden"]
    assert done.err.count("Bundling") == 1 and list(map(started, homes)) == ["one", "one"]


@pytest.mark.parametrize(
    ("board", "status", "words"),
    [
        ({"settings": "IdentityFile FOLDER/other_key"}, 3, "ssh-copy-id garden"),
        ({"settings": "UserKnownHostsFile /dev/null"}, 3, "what is wrong with its key"),
        ({"settings": "ProxyCommand none\nHostName no-such-board.invalid"}, 3, "Check the name"),
        ({"before": 'PATH=/nowhere; exec /bin/sh -c "$SSH_ORIGINAL_COMMAND"'}, 2, "no python3"),
        ({"before": "touch .local"}, 5, "could not take the bundle"),
    ],
    ids=["a wrong key", "an unknown key", "an unknown host", "no Python", "no folder"],
)
def test_what_stops_a_deployment_gets_a_plain_error(cli, boards, board, status, words):
    boards.add("garden", **{k: v.replace("FOLDER", str(boards.folder)) for k, v in board.items()})
    assert words in cli("deploy", app("pass"), "--to", "garden", "--no-input", status=status).err


@pytest.mark.parametrize("host", ["-oProxyCommand=touch made", "pi@$(touch made)", "a b", ""])
def test_a_host_is_only_ever_a_name(cli, host):
    assert "is no host" in cli("deploy", "app", f"--to={host}", status=2).err


def test_a_rollback_takes_no_health_check(cli):
    assert "Drop" in cli("deploy", "--to=garden", "--rollback", "--health=true", status=2).err


@pytest.mark.rest
@pytest.mark.usefixtures("indexes")
def test_a_new_boards_key_is_asked_about_on_the_terminal(boards):
    home = boards.add("garden", settings=f"UserKnownHostsFile {boards.folder}/new_hosts")
    terminal = pexpect.spawn(f"wheelhook deploy {app('print(1)')} --to garden", timeout=120)
    terminal.expect("yes/no")
    terminal.sendline("yes")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0 and started(home) == "1"


def test_what_was_never_deployed_cannot_be_rolled_back(cli, boards):
    boards.add("garden")
    assert "never deployed" in cli("deploy", "app", "--to=garden", "--rollback", status=2).err


@needs_root
@pytest.mark.parametrize("size", ["1m", "8m"], ids=["for the bundle", "for the install"])
def test_a_full_card_gets_a_plain_error(cli, boards, size):
    card = f'mount -t tmpfs -o size={size} card "$HOME"; exec "$@"'
    boards.add("garden", prefix=f"unshare --mount sh -c {shlex.quote(card)} sh")
    said = cli("deploy", app("pass"), "--to", "garden", status=5).err
    assert "is full" in said and "Traceback" not in said


@pytest.mark.rest
def test_a_connection_that_is_cut_anywhere_leaves_the_old_version_or_the_new(cli, boards):
    home = boards.add("garden")
    cli("deploy", app("print(0)"), "--to", "garden")
    boards.traffic("garden")
    cli("deploy", app("print(1)"), "--to", "garden")
    _, whole = boards.traffic("garden")
    current, outcomes = 1, set()
    # From the login to the request that starts the install, whose last bytes are close to the end.
    for number, size in enumerate([*range(1, whole, whole // 6), whole - 400, whole - 150], 2):
        wheel = app(f"print({number})")
        boards.cut_after("garden", size)
        (ended,) = Session().deploy([str(wheel)], "garden")
        with remote_lock(home):
            assert started(home) in ([str(current)] * bool(ended.error) + [str(number)])
        outcomes.add(type(ended.error).__name__)
        boards.mend("garden")
        cli("deploy", wheel, "--to", "garden")
        assert started(home) == str(current := number)
    assert "UnreachableError" in outcomes


def remote_lock(home):
    """Wait until a deployment that goes on by itself has ended."""
    return folder_lock(str(home / ".local/share/wheelhook/deployed/app"))


@pytest.mark.rest
@pytest.mark.parametrize(("body", "left"), [("print('new')", "new"), ("exit(1)", "old")])
def test_a_board_that_loses_the_pc_still_checks_its_health(cli, boards, body, left):
    home = boards.add("garden")
    cli("deploy", app("print('old')"), "--to", "garden")
    health = f"kill -9 $(cat {boards.folder}/garden/relay.pid); sleep 0.5; app"
    said = cli("deploy", app(body), "--to", "garden", "--health", health, status=3).err
    assert "Run the same command again" in said
    with remote_lock(home):
        assert started(home) == left


@pytest.mark.rest
def test_a_service_is_started_on_the_board(cli, boards, systemd, tmp_path):
    before = f"PATH={tmp_path}/systemd:$PATH"
    home = boards.add("garden", before=before, prefix=AS_A_USER)
    wheel = app("import sys, time; open('up', 'w').write(sys.argv[1]); time.sleep(60)")
    said = cli("deploy", wheel, "--to", "garden", "--service-command", "app '$(a b)'").out
    assert "app.service is running" in said and (home / "up").read_text() == "$(a b)"


@given(st.lists(st.binary(max_size=60), max_size=6), st.lists(st.binary(max_size=60), max_size=6))
def test_the_parts_of_a_transfer_make_the_file(tmp_path_factory, kept, changed):
    folder = tmp_path_factory.getbasetemp()
    for name, members in ("old", [*kept, b"gone" * 9, *kept]), ("new", [*changed, *kept]):
        with zipfile.ZipFile(folder / name, "w") as archive:
            for number, data in enumerate(members):
                archive.writestr(zipfile.ZipInfo(str(number)), data)
    old, new = ((folder / name).read_bytes() for name in ("old", "new"))
    parts = remote._transfer(folder, "new", "old", remote_script.pieces(folder / "old")).parts
    made = [
        new[start : start + length] if source < 0 else old[source : source + length]
        for source, start, length in parts
    ]
    assert b"".join(made) == new
