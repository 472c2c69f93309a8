"""Trust is checked at each hit, and a signer vouches only for what it built or verified."""

import shutil
import subprocess
import sys

import pytest

import progcache
from progcache import settings
from progcache.store import signing
from tests.harness import need
from tests.inside import context, flush, kernel_of, seen
from tests.remote.test_object_stores import builds, builds_and_flush, record


@pytest.fixture
def ours(tmp_path):
    """The variables of a signer, and of a reader who trusts it."""
    public = signing.make_pair(str(tmp_path / "ours"))
    return {"PROGCACHE_SIGNING_KEY": tmp_path / "ours"}, {"PROGCACHE_TRUSTED_KEYS": public}


@pytest.mark.parametrize("way", ["push", "export"])
def test_a_signer_does_not_sign_a_strangers_entry(another, ours, tmp_path, way):
    signs, trusts = ours
    open_store, ours_alone = ({"PROGCACHE_REMOTE": tmp_path / name} for name in ("open", "alone"))
    another(**open_store).call(builds_and_flush, 1)
    another(**open_store, **signs).call(builds_and_flush, 2)
    signer = another(**open_store)
    assert signer.call(builds, 1) == [(1, "hit")]
    signer.env |= signs
    assert signer.call(builds, 2, 3)[0] == (2, "hit")
    if way == "push":
        said, reader = signer.json("remote", "push", env=ours_alone), another(**ours_alone)
    else:
        said, reader = signer.json("export", "b"), another(PROGCACHE_BUNDLES=signer.work / "b")
    assert said["unsigned"] == ["test/1"]
    assert reader.call(builds, 1, 2, 3, env=trusts) == [
        (1, "miss unsigned"),
        (2, "hit"),
        (3, "hit"),
    ]


def test_a_signer_runs_no_strangers_binary_which_could_read_its_key(another, ours, tmp_path):
    remote = {"PROGCACHE_REMOTE": tmp_path / "shared"}
    another(**remote).call(builds_and_flush, 1)
    another(**remote, **ours[0]).call(builds_and_flush, 2)
    assert another(**remote, **ours[0]).call(builds, 1, 2) == [(1, "miss unsigned"), (2, "hit")]


def test_a_signer_builds_although_cryptography_is_broken(machine, ours):
    broken = machine.write("broken/cryptography/__init__.py", "raise ImportError").parents[1]
    variables = ours[0] | {"PYTHONPATH": f"{broken}:{machine.env['PYTHONPATH']}"}
    for outcome in ("miss first-seen", "hit"):
        assert machine.call(builds, 1, env=variables) == [(1, outcome)]


def test_the_signing_key_may_come_through_a_pipe(machine, ours):
    signs, trusts = ours
    machine.call(builds, 1)
    export = f'PROGCACHE_SIGNING_KEY=<(cat "$0") "{sys.executable}" -m progcache export b'
    machine.python("-c", export, signs["PROGCACHE_SIGNING_KEY"], python="bash")
    machine.cli("import", "b", env=trusts)  # which refuses what is unsigned


def test_an_export_takes_no_signature_from_a_bundle(machine, ours):
    signs, trusts = ours
    machine.call(builds, 1)
    machine.cli("export", "b", env=signs)
    assert machine.json("export", "b")["kept"] == 1
    machine.cli("import", "b", env=trusts)  # which refuses what is unsigned


def test_what_the_local_store_has_from_outside_needs_a_trusted_signer(another, ours, tmp_path):
    def app(*numbers):
        return [outcome for _, outcome in builds(*numbers)], "cryptography" in sys.modules

    signs, trusts = ours
    remote = {"PROGCACHE_REMOTE": tmp_path / "shared"}
    another(**remote).call(builds_and_flush, 1)
    another(**remote, **signs).call(builds_and_flush, 2, 3, 4)
    node = another()
    node.call(builds, 1, 2, env=remote)  # before any key is trusted
    outcomes, _ = node.call(app, 1, 2, 3, 4, env=remote | trusts)
    assert outcomes == ["miss unsigned", "hit", "hit", "hit"] and len(node.warnings) == 1
    assert node.call(app, 1, 2, 3, 4, env=trusts) == (["hit"] * 4, False)  # each verified once

    other_key = {"PROGCACHE_TRUSTED_KEYS": signing.make_pair(str(tmp_path / "other"))}
    assert node.call(app, 1, 3, env=other_key)[0] == ["hit", "miss bad-signature"]
    nobody = remote | {"PROGCACHE_TRUSTED_KEYS": ""}
    assert node.call(app, 1, 4, env=nobody)[0] == ["hit", "miss bad-signature"]
    assert len(node.warnings) == 1 and "nobody is trusted" in node.warnings[0]


@pytest.mark.slow
def test_an_untrusted_entry_is_replaced_where_the_binary_comes_late(pocl, ours):
    pocl.build(kernel_of(1))
    pocl.sql("UPDATE binaries SET origin = NULL")  # as the migration leaves it
    assert pocl.build(kernel_of(1), env=ours[1]) == (1, "miss unsigned")
    assert pocl.build(kernel_of(1), env=ours[1]) == (1, "hit")


def test_warm_builds_no_strangers_recipe_and_trusts_no_strangers_binary(another, ours):
    signs, trusts = ours
    stranger, signer, node = another(), another(**signs), another()
    for machine, words in ((stranger, ["--recipes"]), (signer, [])):
        machine.call(builds, 1)
        machine.cli("export", "b", *words)
    node.cli("import", stranger.work / "b")
    assert "(unsigned)" in node.cli("warm", env=trusts).stderr
    ((key, origin),) = node.sql("SELECT key, origin FROM binaries")
    assert origin == "imported" and "__kernel" in node.json("show", key, env=trusts)["source"]
    # The signed entry takes its place, and does not lend its trust to the stranger's recipe.
    assert node.json("import", signer.work / "b")["added"] == 1
    assert node.sql("SELECT count(*) FROM recipes") == [(0,)]
    assert node.call(builds, 1, env=trusts) == [(1, "hit")]


def test_a_link_that_counts_as_built_here_holds_no_strangers_object(on):
    def app(link):
        cache = progcache.default_cache()
        compiled = cache.compile(context(), progcache.ProgramSource("m", "k", kernel_of(1)))
        result = link and seen(cache.link(context(), [compiled]))
        flush()
        return progcache.outcome(compiled).status, result

    def forge(path):
        from progcache.settings import Settings
        from progcache.store.write import Store

        cache = progcache.Cache(path)
        cache.compile(context(), progcache.ProgramSource("m", "k", kernel_of(666)))
        store, other = Store(settings.load()), Store(Settings(directory=path))
        (real,), (bad,) = (
            list(s.catalog.records(e.key for e in s.catalog.queries.listing()))
            for s in (store, other)
        )
        store.put(real._replace(entry=bad.entry.sealed(real.label.key), origin="fetched"))

    machine = on("oclgrind")
    machine.call(app, False)
    machine.call(forge, machine.home / "forger")
    assert machine.call(app, True) == ("hit", (1, "miss first-seen"))


def test_doctor_says_that_an_empty_list_trusts_nobody(on):
    assert "nobody is trusted" in on(PROGCACHE_TRUSTED_KEYS=" ").cli("doctor", status=1).stdout


@pytest.mark.parametrize(
    "making",
    [
        "ssh-keygen -q -t ed25519 -N '' -C 'ci@lab #1' -f key",
        "openssl genpkey -algorithm ed25519 -out key && openssl pkey -in key -pubout -out key.pub",
    ],
    ids=["ssh-keygen", "openssl"],
)
def test_keys_of_other_tools(tmp_path, monkeypatch, making):
    need(shutil.which(making.split()[0]), making.split()[0])
    subprocess.run(making, shell=True, cwd=tmp_path, check=True)
    for path in (tmp_path / "key", public := tmp_path / "key.pub"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    signed = signing.Signer(str(tmp_path / "key")).signed(record(1))
    for given in (str(public), public.read_text("utf-8-sig")):
        monkeypatch.setenv("PROGCACHE_TRUSTED_KEYS", given)
        assert signing.check(
            settings.load().trusted_keys, "", signed.label.key, signed.entry, signed.signature
        )
