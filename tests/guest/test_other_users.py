"""We trust no store that another user can write, and leave nothing of root's in a user's home."""

import subprocess

import pytest

from tests.harness import IS_ROOT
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
def test_a_store_that_others_can_write(machine, change, expected):
    machine.build(kernel_of(1))
    subprocess.run(change, shell=True, cwd=machine.store, check=True)
    assert machine.build(kernel_of(1)) == expected
