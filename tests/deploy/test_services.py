"""`--service` and `--health`, for a tool on this machine."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import attempt, run, write

from wheelhook.cli.service import Service

SERVES = "open('serving', 'w').write(VERSION + str(sys.argv[1:])); time.sleep(60)"
CRASHES = "sys.exit('no such sensor')"


def release(pypi, version, body=SERVES, scripts=("app",)):
    code = f"import sys, time\nVERSION = {version!r}\ndef main():\n    {body}\n"
    pypi.wheel("app", version, scripts=scripts, files={"app/__init__.py": code})


def serving():
    return Path("home/serving").read_text()


def is_running():
    return "ActiveState=active" in run("systemctl", "show")


def version(cli):
    return [tool["version"] for tool in cli("tool", "list", "--json").json["tools"]]


def test_a_service_follows_its_tool_through_upgrade_rollback_and_removal(cli, pypi, systemd):
    release(pypi, "1")
    assert "journalctl --user-unit app.service" in cli("tool", "install", "app", "--service").out
    assert serving() == "1[]" and Path("systemd/lingers").exists()
    release(pypi, "2")
    cli("tool", "upgrade", "app", "--refresh")
    assert serving() == "2[]"
    cli("tool", "rollback", "app")
    assert serving() == "1[]"
    cli("tool", "uninstall", "app")
    assert not is_running() and list(systemd.iterdir()) == []


def test_a_version_that_does_not_stay_up_is_undone_with_its_unit(cli, pypi, systemd):
    release(pypi, "1")
    release(pypi, "2", CRASHES)
    cli("tool", "install", "app==1", "--service-command", "app 'a b' %h$HOME")
    said = cli("tool", "install", "app==2", "--service-command", "app other", status=1).err
    assert "did not stay up. The earlier version is back" in said and "no such sensor" in said
    assert (version(cli), serving(), is_running()) == (["1"], "1['a b', '%h$HOME']", True)


def test_a_first_version_that_fails_leaves_nothing(cli, pypi, systemd):
    release(pypi, "1", CRASHES)
    assert "has been removed again" in cli("tool", "install", "app", "--service", status=1).err
    assert version(cli) == [] and list(systemd.iterdir()) == []


def test_edits_to_the_unit_are_kept_and_a_strangers_unit_is_not_touched(cli, pypi, systemd):
    release(pypi, "1")
    unit = write(systemd / "app.service", "[Service]\n")
    assert "did not write" in cli("tool", "install", "app", "--service", status=5).err
    assert (unit.read_text(), version(cli)) == ("[Service]\n", [])
    unit.unlink()
    cli("tool", "install", "app", "--service")
    unit.write_text(unit.read_text().replace("RestartSec=5", "RestartSec=60"))
    cli("tool", "install", "app", "--service-command", "app --fast")
    assert "RestartSec=60" in unit.read_text() and serving() == "1['--fast']"


def test_a_check_leaves_a_running_service_alone(cli, pypi, systemd):
    release(pypi, "1")
    cli("tool", "install", "app", "--service")
    before = run("systemctl", "show")
    cli("tool", "check", "app", "--fix")
    assert run("systemctl", "show") == before


def test_a_service_that_was_disabled_stays_off(cli, pypi, systemd):
    release(pypi, "1")
    release(pypi, "2")
    cli("tool", "install", "app==1", "--service")
    run("systemctl", "disable", "--now", "app.service")
    cli("tool", "install", "app==2")
    assert not is_running()


def test_with_several_commands_the_service_must_be_named(cli, pypi, systemd):
    release(pypi, "1", scripts=["one", "two"])
    assert "app has one, two" in cli("tool", "install", "app", "--service", status=2).err
    assert version(cli) == []
    cli("tool", "install", "app", "--service-command", "two")
    assert is_running()


def test_a_failed_health_check_undoes_only_its_own_change(cli, pypi):
    for number, body in ("1", "pass"), ("2", "pass"), ("3", CRASHES):
        release(pypi, number, body)
    cli("tool", "install", "app==1", "--health", "app")
    cli("tool", "install", "app==2")
    said = cli("tool", "install", "app==2", "--health", "false", status=1).err
    assert "Nothing had changed" in said and version(cli) == ["2"]
    said = cli("tool", "install", "app==3", "--health", "app", status=1).err
    assert "no such sensor" in said and version(cli) == ["2"]


def test_a_health_check_that_hangs_is_a_failure(cli, pypi, monkeypatch):
    monkeypatch.setattr("wheelhook.cli.probation.HEALTH_SECONDS", 0.2)
    release(pypi, "1")
    assert "did not end" in cli("tool", "install", "app", "--health", "sleep 60", status=1).err


def test_a_run_that_is_killed_before_its_proof_is_finished_by_the_next(cli, pypi):
    release(pypi, "1", "pass")
    release(pypi, "2", CRASHES)
    cli("tool", "install", "app==1")
    killed = attempt("wheelhook", "tool", "install", "app==2", "--health", "kill -9 $PPID")
    assert (killed.returncode, version(cli)) == (-9, ["2"])
    cli("tool", "install", "app==2", "--health", "app", status=1)
    assert version(cli) == ["1"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs Debian's systemd")
@pytest.mark.parametrize("is_root", [True, False])
def test_systemd_accepts_the_unit(is_root, tmp_path, monkeypatch):
    monkeypatch.setattr("wheelhook.cli.service._is_root", lambda: is_root)
    program = write(tmp_path / "my 100% tools/app", "#!/bin/sh\n")
    program.chmod(0o755)
    unit = Service("app").unit_for([str(program), 'say "hi"', "a\nb", ";", "$X", "\\"])
    command = ["systemd-analyze", "verify", write("app.service", unit).absolute()]
    done = attempt(*command, *([] if is_root else ["--user"]), XDG_RUNTIME_DIR=tmp_path)
    assert done.returncode == 0 and "app.service" not in done.stderr, done.stderr
    program.unlink()
    assert attempt(*command).returncode != 0


@given(st.lists(st.text(), min_size=1))
def test_no_argument_adds_a_line_to_the_unit(words):
    assert Service("app").unit_for(words).count("\n") == Service("app").unit_for(["x"]).count("\n")
