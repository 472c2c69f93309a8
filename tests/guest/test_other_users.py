"""We trust no store that another user can write, and leave nothing of root's in a user's home."""

import os
import subprocess
import sys

import pytest

from tests.harness import IS_ROOT, need
from tests.inside import kernel_of

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="only root can give a file away")

UNTRUSTED, HIT = (1, "bypass store-untrusted"), (1, "hit")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("chgrp -R nogroup . && chmod -R g+rwX .", UNTRUSTED),
        ("chgrp -R 54321 . && chmod -R g+rwX .", UNTRUSTED),  # its members are not known here
        ("chgrp -R users . && chmod g+rX . && chmod g+w store.sqlite", UNTRUSTED),
        ("chmod 755 . && chmod 666 store.sqlite", UNTRUSTED),
        ("chmod -R g+rwX .", HIT),  # root's group holds only root
        ("chgrp -R nogroup . && chmod -R g+rX .", HIT),
        ("chmod 666 store.sqlite", HIT),  # nobody else may enter the folder
    ],
)
@pytest.mark.one_case
def test_a_store_that_others_can_write(machine, change, expected):
    machine.build(kernel_of(1))
    subprocess.run(change, shell=True, cwd=machine.store, check=True)
    assert machine.build(kernel_of(1)) == expected


USER = 54321
APP = """
import pyopencl as cl
cl.Program(cl.Context(cl.get_platforms()[0].get_devices()), "kernel void k() {}").build()
"""


@pytest.fixture
def in_a_home(on):
    """A machine whose HOME is another user's. Its processes see a scratch folder as root's home."""
    machine = on("pocl", "oclgrind")
    for name in ("user", "root"):
        (machine.home / name).mkdir()
    os.chown(machine.home / "user", USER, USER)
    users = machine.write("passwd", f"root:x:0:0::{machine.home / 'root'}:/bin/sh\n")
    machine.prefix = (
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount --bind "$0" /etc/passwd && exec "$@"',
        users,
    )
    need(not subprocess.call([*machine.prefix, "true"]), "the right to mount a file")
    machine.env |= {"HOME": machine.home / "user", "XDG_CACHE_HOME": None, "PROGCACHE_DIR": None}
    machine.write("app.py", APP)
    return machine


def owned_by_root(folder):
    return [path for path in folder.rglob("*") if path.lstat().st_uid == 0]


@pytest.mark.parametrize("is_native", [False, True])
@pytest.mark.slow
def test_under_sudo_the_store_is_in_roots_own_home(in_a_home, program, is_native):
    machine, home = in_a_home, in_a_home.home / "user"
    command = (program("guest"), "one") if is_native else (sys.executable, "app.py")
    # The driver's own cache is the program's business.
    machine.env |= {"SUDO_UID": USER, "TMPDIR": home, "POCL_CACHE_DIR": machine.home / "pocl"}
    machine.env["PROGCACHE_LOG_FILE"] = home / "log"
    machine.cli("run", "--wait", *command, prefix=machine.prefix)
    machine.cli("run", "--require-hits", *command, prefix=machine.prefix)
    machine.cli("doctor", prefix=machine.prefix, status=None)
    assert not owned_by_root(home)
    assert (machine.home / "root/.cache/progcache/store.sqlite").exists()


def test_under_sudo_nothing_is_written_to_a_store_in_the_users_home(in_a_home):
    machine, home = in_a_home, in_a_home.home / "user"
    machine.env |= {"SUDO_UID": USER, "POCL_CACHE_DIR": machine.home / "pocl"}
    machine.env |= {"PROGCACHE_DIR": home / "store", "PROGCACHE_REMOTE": home}
    said = machine.cli("run", "--wait", "app.py", prefix=machine.prefix).stderr
    assert said.count("is only read: under sudo") == 2
    assert "under sudo" in machine.cli("doctor", prefix=machine.prefix, status=None).stdout
    machine.cli("wait", env={"PROGCACHE_DIR": None}, prefix=machine.prefix, status=None)
    machine.cli("run", "--wait", "app.py", env={"PROGCACHE_DIR": None}, prefix=machine.prefix)
    assert not owned_by_root(home)


def test_root_without_sudo_keeps_its_store_in_the_home_that_it_is_given(in_a_home):
    """So it is in the containers of many CI services."""
    in_a_home.cli("run", "--wait", "app.py", prefix=in_a_home.prefix)
    in_a_home.cli("run", "--require-hits", "app.py", prefix=in_a_home.prefix)
    assert (in_a_home.home / "user/.cache/progcache/store.sqlite").exists()
