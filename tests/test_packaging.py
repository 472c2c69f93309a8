"""Installed outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from progcache.opencl.internals import OLDEST_VERSION
from tests.harness import need
from tools.machine import ROOT

HELLO = ROOT / "examples" / "hello.py"
FILES = (
    "pyproject.toml",
    "hatch_build.py",
    "pytest_progcache.py",
    "README.md",
    "LICENSE",
    ".gitignore",
)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *map(str, arguments)], check=True)


@pytest.fixture
def repository(tmp_path):
    need(shutil.which("git"), "git")
    copy = tmp_path / "repository"
    for folder in ("progcache", "migrations"):
        shutil.copytree(ROOT / folder, copy / folder)
    for file in FILES:
        shutil.copy(ROOT / file, copy)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *words], cwd=copy, check=True)
    return copy


COMPLETING = {
    "bash": """. "$0"/bash-completion/completions/progcache
        COMP_WORDS=(progcache enable --s) COMP_CWORD=2 COMP_LINE="progcache enable --s"
        $(complete -p progcache | awk '{print $(NF-1)}'); echo "${COMPREPLY[@]}" """,
    "fish": """source $argv/fish/vendor_completions.d/progcache.fish
        complete -C 'progcache enable --s' | cut -f1""",
    # zsh completes only on a terminal, so it gets one of its own.
    "zsh": """zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell "fpath+=($0/zsh/site-functions); autoload compinit; compinit -uD"
        zpty -w -n shell $'progcache enable --s\\t\\1echo found: \\n'
        zpty -r shell said $'*\\nfound: *\\n'; echo ${${=said}[-1]}""",
}


def assert_has_help(machine, share):
    page = (share / "man" / "man1" / "progcache.1").read_text()
    assert page.startswith(".TH PROGCACHE") and r"\-\-require\-hits" in page
    for shell, script in COMPLETING.items():
        program = need(shutil.which(shell), shell)
        done = machine.python("-c", script, share, python=program, env={"HOME": machine.home})
        assert done.stdout.split() == ["--system"], shell


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_an_installed_copy_does_the_main_job(pocl, repository, way):
    site, source = pocl.home / "site", f"git+{repository.as_uri()}"
    if way == "wheel":
        pip("wheel", "--no-deps", "-w", pocl.home, repository)
        (source,) = pocl.home.glob("*.whl")
    pip("install", "--no-deps", "--target", site, source)
    shutil.rmtree(repository)
    pocl.env["PYTHONPATH"] = str(site)
    where = pocl.python("-c", "import progcache; print(progcache.__file__)").stdout
    assert where.startswith(str(site)) and (site / "progcache" / "py.typed").exists()

    assert_has_help(pocl, site / "share")

    script = site / "bin" / "progcache"
    for status in ("miss", "hit"):
        done = pocl.python(script, "run", HELLO)
        assert (done.stdout, done.stderr) == ("[ 0  1  4  9 16]\n", f"{status}\n")
    assert pocl.json("export", "made.bundle")["entries"] == 1  # which runs the migrations
    pocl.write("test_it.py", "def test(): pass")
    assert "0 hits, 0 compiles" in pocl.python("-m", "pytest", "--progcache").stdout


@pytest.mark.long
def test_the_oldest_pyopencl_that_we_support(on):
    machine, version = on("intel", "pocl"), ".".join(map(str, OLDEST_VERSION))
    assert f'"pyopencl>={version}"' in (ROOT / "pyproject.toml").read_text()
    pip("install", "--no-deps", "--target", machine.home / "old", f"pyopencl=={version}")
    machine.env["PYTHONPATH"] = f"{machine.home / 'old'}:{ROOT}"
    asked = machine.python("-c", "import pyopencl; print(pyopencl.VERSION_TEXT)")
    assert asked.stdout.strip() == version
    script = ROOT / "examples" / "image_filter.py"
    first = machine.cli("run", "--wait", script).stdout
    assert machine.cli("run", "--require-hits", script).stdout == first
    assert machine.stats("hits") >= machine.stats("misses") > (0,)
    assert [machine.python(HELLO).stderr.split()[-1] for _ in range(2)] == ["miss", "hit"]
