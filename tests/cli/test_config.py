"""config.toml and `progcache config`."""

import os
import sys
from pathlib import Path

import platformdirs
import pytest

import progcache
from progcache import limits, settings
from progcache.settings.parsers import without_secrets
from tests.cli.test_any_command import BUILD
from tests.harness import WINDOWS
from tests.inside import build, kernel_of, raised, seen
from tools.machine import ROOT

CLEAN = """# For the café
dir = "my cachés"
max_size = "5GB"
exclude = ["ffmpeg", "app/random*"]
remote_readonly = true
log = "info"
"""


def write(machine, text, folder="settings"):
    return machine.write(machine.home / folder / "progcache" / "config.toml", text)


def shown(machine, **options):
    rows = machine.json("config", **options)["settings"]
    return {row["name"]: (row["value"], row["origin"]) for row in rows}


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if "PROGCACHE" in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PROGCACHE_CONFIG", str(path := tmp_path / "config.toml"))

    def loaded(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return settings.load(for_builds=True)

    return loaded


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("max_size", "MAX_SIZE").replace("true", "True").replace("info", "Info"),
        CLEAN.replace("max_size", "PROGCACHE_MAX_SIZE").replace("remote_", "remote-"),
        CLEAN.replace('"5GB"', "5_000_000_000").replace("true", '"Yes"').rstrip(),
        CLEAN.replace('["ffmpeg", "app/random*"]', '"ffmpeg, app/random*"').replace('"', "'"),
    ],
    ids=["clean", "notepad", "case", "spelling", "types", "as-a-variable"],
)
def test_a_file_as_people_save_it(load, tmp_path, saved):
    chosen = load(saved)
    assert (chosen.directory, chosen.max_size) == (str(tmp_path / "my cachés"), 5 * 10**9)
    assert chosen.exclude == ("ffmpeg", "app/random*") and chosen.remote_readonly is True
    assert (chosen.log_level, chosen.disabled, chosen.warnings) == ("INFO", False, [])
    assert chosen.origins["max_size"] == f"{tmp_path / 'config.toml'}, line 3"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("$WHO/kernels", "a b/kernels"),
        ("of-${WHO}s", "of-a bs"),
        ("$$WHO", "$WHO"),
        ("$DOLLAR", "$WHO"),
        ("share$/5$ $1", "share$/5$ $1"),
    ],
)
def test_a_path_may_hold_variables(load, tmp_path, monkeypatch, written, meant):
    monkeypatch.setenv("WHO", "a b")
    monkeypatch.setenv("DOLLAR", "$WHO")
    chosen = load(f"dir = '{written}'\nbundles = ['{written}']\nremote = 'https://me:p$WHO@host'")
    assert (chosen.directory, *chosen.bundles) == (str(tmp_path / meant),) * 2
    assert chosen.remote == "https://me:p$WHO@host" and not chosen.warnings


def test_a_program_under_run_expands_no_variable_twice(machine):
    write(machine, "dir = '$$WHO'")
    script = machine.write("app.py", BUILD)
    machine.cli("run", script, env={"PROGCACHE_DIR": None, "WHO": "me"})
    assert [path.parent.name for path in machine.home.rglob("store.sqlite")] == ["$WHO"]


MISTAKES = {
    'max_size = "lots"': "is not a size",
    "max_size = 5GB": 'max_size = "5GB"',
    "max_size = 25G": 'write max_size = "25G"',
    "max_size = \u201c5GB\u201d": "straight quotes",
    "readonly = yes": "write readonly = true or readonly = false",
    "readonly\u00a0= true": "a plain space in place of the no-break space",
    "remote = https://me:hunter2@host": "put the value of remote in quotes",
    'remote_storage = "/lab"': "the nearest is remote;",
    "max_size = true": "is not a size",
    "readonly = 2026-01-01": "true or false",
    "exclude = [1]": "text in quotes",
    'dir = "unclosed': "line looks like",
    r'dir = "C:\Users\me"': "single quotes",
    r'dir = "C:\temp\new"': "single quotes",
    "[progcache]\nreadonly = true": "is a section",
    'LOG = "off"': "set in line 2 too",
    'config = "other.toml"': "cannot name another",
    'dir = "/scratch/$NO_SUCH_NAME/cache"': "NO_SUCH_NAME, which is not set",
    'dir = "${HOME:-/tmp}/cache"': "write ${NAME}",
    "enabled = false": "the nearest is disable",
    'trusted_key = "ci.pub"': "the nearest is trusted_keys",
    'trusted_keys = "absent.pub"': "cannot read",
    'remote = "htps://me:hunter2@host"': "must be a folder",
    "exclude = " + "[" * 5000: "nested too deeply",
    "a." * 5000 + "a = 1": "dots",
    "# caf\udce9": "not UTF-8",
}


@pytest.mark.parametrize("line", MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_names_its_line_and_turns_the_cache_off(load, tmp_path, line):
    chosen = load(f'# Ours\r\nlog = "info"\r\n{line}\r\n'.encode(errors="surrogateescape"))
    (warning,) = chosen.warnings
    assert warning.startswith(f"{tmp_path / 'config.toml'}, line 3: ") and chosen.disabled
    assert MISTAKES[line] in warning and "hunter2" not in warning


def test_a_file_that_cannot_be_read_is_a_mistake(load, tmp_path, monkeypatch):
    assert "is larger than" in load("#" * (limits.CONFIG_BYTES + 1)).warnings[0]
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (
        ("absent", "cannot read"),
        ("pipe", "not a regular"),
        ("", "not a regular"),
    ):
        monkeypatch.setenv("PROGCACHE_CONFIG", str(tmp_path / name))
        assert cause in settings.load(for_builds=True).warnings[0]
    monkeypatch.setenv("PROGCACHE_CONFIG", os.devnull)
    assert not settings.load().warnings


def test_a_mistake_fails_no_build_and_lets_nothing_touch_another_store(machine, program):
    def app():
        return seen(build(kernel_of(1))), raised(progcache.Cache().purge)

    assert machine.build(kernel_of(1)) == (1, "miss first-seen")
    place = f"{write(machine, 'readonly = maybe')}, line 1: "
    built, purged = machine.call(app)
    assert built == (1, "bypass disabled") and place in purged
    assert len(machine.warnings) == 1 and place in machine.warnings[0]
    script = machine.write("test_it.py", f"import progcache; progcache.install()\n{BUILD}")
    done = machine.cli("run", script)
    assert done.stdout == "7 True\n" and done.stderr.count(place) == 1
    plugin = ("-m", "pytest", "-p", "no:progcache", "-p", "pytest_progcache", "--progcache")
    assert place in machine.python(*plugin, status=pytest.ExitCode.NO_TESTS_COLLECTED).stdout
    done = machine.python("one", python=program("habits"), env=machine.json("env"))
    assert "value" in done.stdout and done.stderr.count(place) == 1
    for command in ("purge", "config"):
        assert place in machine.cli(command, status=2).stderr
    assert machine.stats("entries", "misses") == (1, 1)


def test_an_unknown_key_is_only_warned_of(machine):
    path = write(machine, 'maxsize = "5GB"')
    said = [f"progcache: {path}, line 1: maxsize is not a setting; the nearest is max_size"]
    assert machine.build(kernel_of(1)) == (1, "miss first-seen") and machine.warnings == said
    assert machine.cli("run", machine.write("app.py", BUILD)).stderr.splitlines() == said
    assert machine.cli("stats").stderr.splitlines() == said


def test_an_argument_beats_a_variable_which_beats_the_user_who_beats_the_site(on):
    machine = on(
        PROGCACHE_DIR=None, PROGCACHE_MAX_SIZE="3MB", PROGCACHE_LOG="", PROGCACHE_REMOTE=""
    )
    site = write(machine, 'dir = "a"\nmax_size = 1\nlog = "off"\nremote = "/lab"', "site-settings")
    user = write(machine, 'max_size = "2MB"\nlog = "debug"')
    machine.write("config.toml", "readonly = true")  # the working directory's is never read
    machine.write("progcache/config.toml", "readonly = true")
    found = shown(machine, env={"XDG_CONFIG_DIRS": f".::{site.parents[1]}"})
    assert list(found) == [setting.key for setting in settings.TABLE]
    assert found["dir"] == (str(site.with_name("a")), f"{site}, line 1")
    assert found["max_size"] == (3_000_000, "PROGCACHE_MAX_SIZE")
    assert found["log"] == ("debug", f"{user}, line 2")
    assert (found["remote"], found["readonly"]) == ((None, "PROGCACHE_REMOTE"), (False, "default"))
    assert shown(machine, env={"PROGCACHE_CONFIG": "config.toml"})["log"][0] == "off"
    assert machine.call(lambda: progcache.Cache(max_size=4000).stats().max_size_bytes) == 4000
    assert f"{user}, line 2" in machine.cli("config").stdout


@pytest.mark.parametrize("variables", [{}, {"XDG_CONFIG_HOME": "/a", "XDG_CONFIG_DIRS": "/b:/c"}])
def test_the_files_are_where_platformdirs_has_them(monkeypatch, variables):
    for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, variables.get(name, "" if "HOME" in name else "/etc/xdg"))
    folders = [platformdirs.user_config_dir("progcache", appauthor=False)]
    if not WINDOWS:
        folders += platformdirs.site_config_dir("progcache", multipath=True).split(os.pathsep)
    assert settings.places(settings.Settings()) == [str(Path(f, "config.toml")) for f in folders]


def test_run_hands_the_settings_down_and_a_program_may_still_name_another_file(on):
    machine = on(PROGCACHE_DIR=None)
    public = machine.json("keygen", "key")["public_key"]
    path = write(
        machine, f'dir = "here"\ntrusted_keys = ["{machine.work}/key.pub"]\nstrict = false'
    )
    before, config = shown(machine), f"{sys.executable} -m progcache config --json"
    assert before["trusted_keys"][0] == [public]
    other = machine.write("other.toml", "max_size = 7")
    assert (
        '"value": 7' in machine.cli("run", "sh", "-c", f"PROGCACHE_CONFIG={other} {config}").stdout
    )
    after = machine.cli("run", "sh", "-c", f"rm {path} key.pub; cd /; {config} --json").stdout
    assert all(origin in after for _, origin in before.values()) and public in after


def test_our_own_processes_read_no_file(pocl, tmp_path):
    def app(path):
        cache = progcache.Cache(remote="")
        Path(path).write_text("broken")
        progcache.install(cache)
        from tests.inside import hooked

        hooked(kernel_of(1))
        os._exit(0)  # so the worker has to make the entry

    pocl.python(pocl.script(app, path := write(pocl, f'remote = "{tmp_path}/shared"')))
    pocl.wait_for_worker()
    path.unlink()
    assert pocl.json("wait")["left"] == [] and pocl.stats("entries", "pending") == (1, 0)
    assert not (tmp_path / "shared").exists()


def test_the_uploader_gets_the_files_shared_store(another):
    first, second = another(), another()
    write(first, 'remote = "shared"')
    write(second, f'remote = "{first.home}/settings/progcache/shared"')
    assert first.build(kernel_of(1)) == (1, "miss first-seen")
    assert second.build(kernel_of(1)) == (1, "hit")


def test_a_password_in_the_file_is_neither_shown_nor_put_into_a_programs_variables(on):
    machine = on()
    write(machine, 'remote = "https://me:hunter2@127.0.0.1:1/cache"')
    inside = machine.cli("run", "sh", "-c", f"env; {sys.executable} -m progcache config").stdout
    for text in (inside, *(machine.cli(*w.split()).stdout for w in ("config", "config --json"))):
        assert "https://me:(hidden)@127.0.0.1:1/cache" in text and "hunter2" not in text
    assert "hunter2" not in machine.cli("env").stdout


@pytest.mark.parametrize(
    "url",
    [
        "https://:S3CR@host/a",
        "https://S3CR@host/a",
        "https://me:a/S3CR?#@host/a",
        "https://host/a?token=S3CR",
        "https://host/a#S3CR",
        "postgresql://me:a@S3CR@host/db",
        "postgresql://host/db?sslmode=require&password=a@S3CR",
        "postgresql://host/db?sslpassword=a&S3CR=b",
    ],
)
def test_no_secret_is_shown_however_the_url_is_written(url):
    assert "S3CR" not in without_secrets(url)
    plain = "postgresql://me@host:5/db?sslmode=verify-full"
    assert without_secrets(plain) == plain


def test_the_manuals_file_has_no_mistake(load):
    manual = (ROOT / "docs" / "settings.md").read_text()
    chosen = load(manual.partition("```toml\n")[2].partition("```")[0])
    assert chosen.in_files and not chosen.warnings
