"""The commands that explain: explain, stats, list, doctor, and the help."""

import json
import os
import re
from contextlib import suppress

import pytest
from rich.cells import cell_len

import progcache
from progcache import settings
from tests.inside import INCLUDING, KERNEL, build, kernel_of, status
from tools.machine import ROOT, finish


def test_explain_says_what_differed(machine):
    def app(code, options):
        return status(build(code, options))

    def story(code=INCLUDING, options="-DN=1024", **env):
        outcome = machine.call(app, code, options, env={"PROGCACHE_LOG": "Info"} | env)
        event = machine.json("explain", "test/k")["events"][0]
        assert outcome == f"{event['status']} {event['reason']}"
        assert f"{event['reason']} ({event['detail']})" in machine.stderr
        return event["detail"], *event["diff"]

    machine.write("v.h", "#define V 1\n")
    assert story() == ("first seen",)
    assert story(options="-DN=2048") == ("option -DN=1024 became -DN=2048",)
    machine.write("v.h", "#define V 2\n")
    assert story() == ("header v.h changed", "./v.h from line 1:", "-#define V 1", "+#define V 2")
    (machine.work / "v.h").write_bytes(b"#define V 2\r\n")
    assert story() == ("header v.h changed", "./v.h differs only in its line endings")
    (machine.work / "v.h").write_bytes(b"#define V 2\n")
    edited = KERNEL.replace("V", "V + 1")
    assert story(INCLUDING.replace(KERNEL, edited)) == (
        *("source changed", "from line 2:", f"-{KERNEL}", f"+{edited}"),
    )
    assert "header v.h changed" in machine.cli("explain").stdout
    assert machine.json("explain", "other")["events"] == []


def test_explain_names_a_driver_and_a_variable(on):
    old, new = on("oclgrind"), on("intel")
    new.env["PROGCACHE_DIR"] = old.env["PROGCACHE_DIR"]
    old.build(kernel_of(1))
    new.build(kernel_of(1))
    new.build(kernel_of(1), env={"CL_CONFIG_USE_VECTORIZER": "false"})
    variable, driver, _ = (event["detail"] for event in new.json("explain")["events"])
    assert variable == "CL_CONFIG_USE_VECTORIZER was set"
    assert driver.startswith("driver Oclgrind ") and " became " in driver


def test_explain_points_out_a_program_that_never_hits(machine):
    def app():
        build(f"// made by {os.getpid()}\n{kernel_of(1)}", name="restless")
        build(kernel_of(1), name="steady")

    for _ in range(3):
        machine.call(app)
    assert machine.json("explain")["never_hits"] == [
        {"program": "test/restless", "varies": "text", "runs": 3}
    ]


@pytest.mark.slow
def test_stats_list_and_purge_need_no_driver(machine, on):
    def app():
        build(kernel_of(1), name="small")
        for _ in range(3):
            build("".join(kernel_of(n).replace(" k(", f" k{n}(") for n in range(9)), name="wide")
        build("constant char t[] = __TIME__;" + kernel_of(1))

    def names(*words):
        return [entry["name"] for entry in bare.json("list", *words)["entries"]]

    machine.call(app)
    bare = on(PROGCACHE_DIR=machine.store)
    found = bare.json("stats")
    assert [found[name] for name in ("entries", "hits", "misses", "bypasses")] == [2, 2, 2, 1]
    assert (found["hit_rate"], found["reasons"]) == (0.4, {"first-seen": 2, "clock": 1})
    assert found["seconds_avoided"] > 0 and found["modules"]["test"]["hits"] == 2
    assert "2 (40%)" in bare.cli("stats").stdout
    assert names() == names("--sort", "size")[::-1] == names("--sort", "use")[::-1]
    assert bare.json("stats", "--reset")["hits"] == 0
    assert "Would remove 1 entry" in bare.cli("purge", "*/w*", "--dry-run").stdout
    assert "Removed 1 entry" in bare.cli("purge", "*/w*").stdout
    assert names() == ["small"]


def test_looking_creates_no_store(on):
    machine = on()
    for command in ("stats", "list", "explain", "verify", "purge"):
        assert json.loads(machine.cli(command, "--json").stdout)
    assert not machine.store.exists()


def on_a_terminal(machine, *words, **env):
    ours, theirs = os.openpty()
    process = machine.start("-m", "progcache", *words, stdout=theirs, env={"TERM": "xterm"} | env)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # OSError marks the end
        while more := terminal.read(1 << 16):
            shown += more
    finish(process)
    return shown.decode()


def test_names_are_shown_as_text(machine):
    def app():
        build(kernel_of(1), name="[red]:smile:\x1b[2J")

    machine.call(app)
    for command in ("list", "explain"):
        piped = machine.cli(command).stdout
        assert "[red]:smile:\\x1b[2J" in piped and "\x1b" not in piped
        assert "\x1b[2J" not in on_a_terminal(machine, command, COLUMNS=200)
    assert "\x1b[3" not in on_a_terminal(machine, "stats", NO_COLOR=1)


def test_doctor_tries_each_device(major):
    report = major.json("doctor")
    assert report["ok"] and "then a hit" in report["findings"][0]["detail"]
    assert major.stats("entries") == (0,)


def test_doctor_says_what_to_do(on):
    machine = on()
    broken = {"PROGCACHE_DIR": machine.write("file", "") / "c", "PROGCACHE_BUNDLES": "absent"}
    findings = machine.json("doctor", env=broken, status=1)["findings"]
    assert [finding["subject"] for finding in findings] == ["OpenCL", "store", "bundle"]
    assert findings[0]["detail"] == "no OpenCL driver found"
    assert all(finding["status"] == "problem" and finding["advice"] for finding in findings)


@pytest.mark.parametrize("words", [[], ["run"], ["warm"], ["remote", "purge"]])
def test_help_has_examples(on, words):
    assert "example" in on().cli(*words, "--help").stdout


def test_version_and_a_bad_setting(on):
    assert on().cli("--version").stdout == f"progcache {progcache.__version__}\n"
    (line,) = on().cli("stats", env={"PROGCACHE_MAX_SIZE": "lots"}, status=2).stderr.splitlines()
    assert "PROGCACHE_MAX_SIZE='lots' is not a size" in line


@pytest.mark.parametrize("command", ["stats", "purge"])
def test_a_store_that_cannot_exist_is_not_shown_as_empty(on, command):
    machine = on()
    beneath_a_file = {"PROGCACHE_DIR": machine.write("file", "") / "store"}
    assert "a file is in the way" in machine.cli(command, env=beneath_a_file, status=1).stderr


def test_explain_says_when_one_header_shadows_another(machine):
    machine.write("inc/v.h", "#define V 1\n")
    machine.build(INCLUDING, "-I inc")
    machine.write("v.h", "#define V 2\n")
    assert machine.build(INCLUDING, "-I inc") == (2, "miss header-changed")
    shadow, *diff = machine.json("explain")["events"][0]["diff"]
    assert shadow == "./v.h shadows inc/v.h" and diff[1:] == ["-#define V 1", "+#define V 2"]


@pytest.fixture
def variants(machine):
    def app():
        for number in range(6):
            name = "a_name_that_is_far_too_long_for_its_column_名前"
            build("#warning careful\n" + INCLUDING, f"-DSAME -DN={number} -I inc", name=name)

    machine.write("inc/v.h", "#define V N\n")
    machine.call(app)
    return machine


@pytest.mark.slow
def test_list_gives_each_variant_one_line_and_every_command_fits(variants):
    _, *rows = on_a_terminal(variants, "list", COLUMNS=80).partition("\nKey ")[2].splitlines()
    assert sorted(row.split()[2] for row in rows) == [f"-DN={number}" for number in range(6)]
    commands = ["list", "stats", "explain", "devices", "verify", "--help", "export a_" + "x" * 60]
    for command in (*commands, "purge --dry-run --older-than 2d"):
        shown = re.sub(r"\x1b\[\d*m", "", on_a_terminal(variants, *command.split(), COLUMNS=80))
        assert max(map(cell_len, shown.splitlines())) <= 80, shown


def test_show_takes_the_key_that_list_gives(variants):
    (key,) = (row[:7] for row in variants.cli("list").stdout.splitlines() if "-DN=3" in row)
    found = variants.json("show", key.upper())
    assert found["options"].startswith("-DSAME -DN=3 -I inc") and "careful" in found["log"]
    assert (found["headers"], found["kernels"]) == (["v.h"], ["k"])
    assert found["source"].endswith(KERNEL) and KERNEL in variants.cli("show", key).stdout
    assert "no entry has" in variants.cli("show", "0" * 20, status=1).stderr
    assert "is not a key" in variants.cli("show", "test/k", status=2).stderr


def test_show_names_the_entries_that_a_short_key_could_mean(machine):
    def app():
        for number in range(17):  # more than there are first digits
            build(kernel_of(number))

    machine.call(app)
    keys = [entry["key"] for entry in machine.json("list")["entries"]]
    digit = max("0123456789abcdef", key=[key[0] for key in keys].count)
    offered = re.findall(r"\b(\w{7})\s\(k\)", machine.cli("show", digit, status=1).stderr)
    assert len(offered) > 1 and {key[:7] for key in keys if key[0] == digit}.issuperset(offered)


def test_an_include_directory_with_a_space_is_shown_by_its_own_name(machine):
    def app():
        cache = progcache.default_cache()
        cache.registry.add_include_dir("my headers")
        build(INCLUDING)

    for value in (1, 2):
        machine.write("my headers/v.h", f"#warning careful\n#define V {value}\n")
        machine.call(app)
    directory = machine.work / "my headers"
    assert machine.json("explain")["events"][0]["diff"][0] == f"{directory}/v.h from line 2:"
    found = machine.json("show", machine.json("list")["entries"][0]["key"])
    assert f"-I {directory} " in found["options"] and f"{directory}/v.h" in found["log"]


def test_a_misspelt_setting_gets_one_warning(machine):
    machine.env |= {"PROGCACHE_MAXSIZE": "1G"}
    said = ["progcache: PROGCACHE_MAXSIZE is not a setting; the nearest is PROGCACHE_MAX_SIZE"]
    assert machine.build(kernel_of(1)) == (1, "miss first-seen") and machine.warnings == said
    machine.write("app.py", "import progcache; progcache.Cache(); progcache.Cache()")
    assert machine.cli("run", "app.py").stderr.splitlines() == said
    documented = re.findall(r"(?m)^\| `(PROGCACHE_\w+)`", (ROOT / "docs/settings.md").read_text())
    machine.env = machine.env | dict.fromkeys(documented, "") | {"PROGCACHE_MAXSIZE": None}
    assert sorted(documented) == sorted(setting.variable for setting in settings.TABLE)
    assert all(name in machine.cli("--help").stdout for name in documented)
    assert machine.cli("--version").stderr == ""
