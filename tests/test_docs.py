"""The manual's examples run, and its lists are complete."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import progcache
from progcache.values import reasons
from tests.harness import need
from tools.machine import ROOT

PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(name, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[name].read_text(), re.S | re.M)
    # Other tests run the sql, ini and toml. yaml and text are not run.
    kinds = {"python", "sh", "dockerfile", "sql", "ini", "toml", "yaml", "text"}
    assert {kind for kind, _ in found} <= kinds
    return [code for kind, code in found if kind == language]


def with_examples(language):
    slow = {"fleets.md": pytest.mark.slow}
    return [
        pytest.param(page, marks=slow.get(page, ())) for page in PAGES if blocks(page, language)
    ]


@pytest.fixture
def reader(on):
    """Installing is test_packaging's subject, so here pip does nothing and make only plans."""
    machine = on("intel", "nvidia")
    shutil.copytree(ROOT / "examples", machine.work / "examples")
    machine.write("app.py", (ROOT / "examples" / "hello.py").read_text())
    python = f'"{sys.executable}"'
    commands = {
        "pip": ":",
        "make": f'{shutil.which("make")} -n -C "{ROOT}"',
        "python": python,
        "progcache": f"{python} -m progcache",
    }
    for name, command in commands.items():
        machine.write(f"bin/{name}", f'#!/bin/sh\n{command} "$@"\n').chmod(0o755)
    machine.env["PATH"] = f"{machine.work / 'bin'}{os.pathsep}{machine.env['PATH']}"
    return machine


def shell(machine, script):
    command = ["bash", "-euc", script]
    together = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, env=machine.env, cwd=machine.work, text=True, **together)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize("page", with_examples("python"))
def test_python_examples(reader, page):
    script = reader.write("page.py", "\n".join(blocks(page, "python")))
    reader.cli("run", "--wait", script)
    reader.cli("run", "--require-hits", script)


@pytest.mark.parametrize("page", with_examples("sh"))
def test_shell_examples(reader, page, request):
    for script in blocks(page, "sh"):
        if "mpiexec" in script:
            need(shutil.which("mpiexec"), "MPI")
        if "postgresql://" in script:
            server = request.getfixturevalue("server")
            script = re.sub(r"postgresql://[^\s']+", server.url(server.new_database()), script)
        if "s3://" in script:
            minio = request.getfixturevalue("minio")
            script = script.replace("s3://bucket", f"s3://{minio.new_bucket()}")
            reader.env = {
                k: v for k, v in (reader.env | minio.variables()).items() if v is not None
            }
        shell(reader, script)
        if "ci-cache" in script:  # a second job, on a new machine
            shutil.rmtree(reader.store)
            assert "hit" in shell(reader, script).splitlines()


def test_the_image_recipe(reader):
    (recipe,) = blocks("fleets.md", "dockerfile")
    script = re.sub(r"(?m)^(WORKDIR|COPY) .*|^(RUN|CMD) ", "", recipe)
    script = script.replace("ENV ", "export ").replace("/app/", "$PWD/")
    assert "hit" in shell(reader, script).splitlines()[-2:]
    assert reader.stats("entries") == (0,)


def names_in_code(page):
    """The whole words between backquotes. Prose and examples may use a name, yet not explain it."""
    prose = re.sub(r"(?ms)^```.*?^```", "", PAGES[page].read_text())
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose))))


def test_every_reason_and_public_name_is_in_the_manual():
    page, told = PAGES["guarantees.md"].read_text(), names_in_code("api.md")
    assert [name for name in reasons.BY_NAME if f"`{name}`" not in page] == []
    told |= set(re.findall(r"(?m)^#+ (\w+)$", PAGES["api.md"].read_text()))
    classes = (progcache.Cache, progcache.ProgramSource, progcache.Registry, progcache.DeviceInfo)
    names = {*progcache.__all__, *(name for each in classes for name in vars(each))}

    def is_told(name):
        family = re.fullmatch(r"(.*version)(_major|_minor)|(.*vector_width_)(\w+)", name)
        return name in told or (family and told.issuperset(filter(None, family.groups())))

    assert sorted(name for name in names if name[0] != "_" and not is_told(name)) == []


def test_links_lead_somewhere():
    link = r"\]\(([^)# ]*)#?([^) ]*)\)"
    links = [(page, *each) for page in PAGES for each in re.findall(link, PAGES[page].read_text())]
    assert len(links) > len(PAGES)
    for page, path, anchor in links:
        text = Path(PAGES[page].parent, path or page).read_text()
        titles = re.findall(r"(?m)^#+ (.*)", text)
        anchors = {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}
        assert not anchor or anchor in anchors, f"{page}: {path}#{anchor}"
