"""No network mount exists where these tests run, so the mount table is made up."""

import os

import pytest

import progcache
from progcache import unpatched
from progcache.store import location

MOUNTS = b"""\
/dev/sda1 / ext4 rw 0 0
filer:/home /home nfs4 rw 0 0
/dev/sdb1 /home/scratch xfs rw 0 0
mds@o2ib:/fs /work\\040area lustre rw 0 0
host:/ /mnt/far fuse.sshfs rw 0 0
filer:/old /covered nfs rw 0 0
tmpfs /covered tmpfs rw 0 0
"""


@pytest.mark.parametrize("path", ["/home", "/home/ada/.cache", "/work area/x", "/mnt/far/c"])
def test_on_a_network(path):
    assert location.is_on_network(path, MOUNTS)


@pytest.mark.parametrize("path", ["/tmp", "/homework", "/home/scratch/c", "/covered/c"])
def test_local(path):
    assert not location.is_on_network(path, MOUNTS)


def test_each_host_has_its_own_store_and_unseen_ones_can_be_purged(tmp_path, monkeypatch):
    monkeypatch.setattr(location, "mount_table", lambda: b"filer:/ / nfs rw 0 0\n")
    for host in ("old", "busy", "here"):
        monkeypatch.setattr(unpatched.copy_of("_socket"), "gethostname", lambda host=host: host)
        cache = progcache.Cache(tmp_path)
        cache.backend.flow().miss_path.store.ensure()
        cache.close()
    for path in (tmp_path / "hosts" / "old").iterdir():
        os.utime(path, (0, 0))
    assert cache.stats().per_host and cache.stats().directory == str(tmp_path / "hosts" / "here")
    assert cache.purge().hosts == []
    assert cache.purge(older_than="30d").hosts == ["old"]
    assert sorted(os.listdir(tmp_path / "hosts")) == ["busy", "here"]
