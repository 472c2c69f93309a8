import hashlib
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

import progcache
from progcache import settings
from progcache.bundles import transfer
from progcache.bundles.bundle import Bundle
from progcache.remote.urls import open_tier
from progcache.store import signing
from progcache.store.catalog import Catalog
from progcache.store.repair import damage_is_proven
from progcache.values.verdict import Untrusted
from tests.inside import context
from tests.remote.test_object_stores import builds, builds_and_flush, pushed, record
from tools.machine import ROOT

FIXTURES = ROOT / "tests" / "release" / "fixtures"


@pytest.fixture
def keys(tmp_path):
    """Public keys by name, with their files in tmp_path."""
    return {name: signing.make_pair(str(tmp_path / name)) for name in ("ours", "theirs")}


def raw(public):
    return bytes.fromhex(public.removeprefix("ed25519-"))


def test_keygen_keeps_its_secret_and_replaces_nothing(on):
    machine = on()
    made = machine.json("keygen", "ci.key")
    private = machine.work / "ci.key"
    assert (machine.work / "ci.key.pub").read_text() == made["public_key"] + "\n"
    assert private.stat().st_mode & 0o777 == 0o600
    private.unlink()
    assert "ci.key.pub exists" in machine.cli("keygen", "ci.key", status=1).stderr
    assert not private.exists()


@pytest.mark.parametrize("kind", ["folder", "postgres"])
@pytest.mark.one_case
def test_only_what_a_trusted_key_signed_comes_from_a_shared_store(
    another, new_remote, keys, tmp_path, kind
):
    remote = new_remote(kind)
    ours, theirs, careless = (another(**remote) for _ in range(3))
    shutil.copy(tmp_path / "ours", ours.work / "key")
    ours.call(builds_and_flush, 1, env={"PROGCACHE_SIGNING_KEY": "key"})
    theirs.call(builds_and_flush, 2, env={"PROGCACHE_SIGNING_KEY": tmp_path / "theirs"})
    assert careless.call(builds_and_flush, 1, 2, 3)[0][:2] == [(1, "hit"), (2, "hit")]

    careful = another(PROGCACHE_TRUSTED_KEYS=tmp_path / "ours.pub", PROGCACHE_STRICT=1, **remote)
    results, _ = careful.call(builds_and_flush, 1, 2, 3)
    assert results == [(1, "hit"), (2, "miss bad-signature"), (3, "miss unsigned")]
    assert len(careful.warnings) == 1
    assert sorted(careful.sql("SELECT origin, signer FROM binaries")) == [
        *[("built", None)] * 2,
        ("fetched", raw(keys["ours"]).hex()),
    ]

    # An unsigned upload does not replace a signed entry, and a push signs an unsigned entry.
    said = careful.json(
        "remote", "push", "*/[13]", env={"PROGCACHE_SIGNING_KEY": tmp_path / "ours"}
    )
    assert said == pushed(1, 1)
    both = another(PROGCACHE_TRUSTED_KEYS=os.pathsep.join(keys.values()), **remote)
    assert both.call(builds, 1, 2, 3) == [(number, "hit") for number in (1, 2, 3)]


@pytest.mark.parametrize("kind", ["folder", "postgres"])
@pytest.mark.slow
def test_doctor_notes_a_shared_store_that_no_trusted_key_signed(
    another, new_remote, keys, tmp_path, kind
):
    machine = another(**new_remote(kind))
    machine.call(builds_and_flush, 1, env={"PROGCACHE_SIGNING_KEY": tmp_path / "ours"})

    def notes(trusted):
        found = machine.json("doctor", env={"PROGCACHE_TRUSTED_KEYS": keys[trusted]})["findings"]
        return [each["detail"] for each in found if "no trusted key" in each["detail"]]

    assert notes("ours") == []
    (note,) = notes("theirs")
    assert keys["ours"] in note


def test_a_bundles_binaries_and_recipes_need_a_signature(machine, another, keys, tmp_path):
    def app():
        warmed = progcache.default_cache().warm(context()).result()
        return warmed.loaded + warmed.compiled, list(warmed.failed), builds(1)

    machine.call(builds, 1)
    signed, unsigned = tmp_path / "signed", tmp_path / "unsigned"
    machine.cli("export", "--recipes", signed, env={"PROGCACHE_SIGNING_KEY": tmp_path / "ours"})
    machine.cli("export", "--recipes", unsigned)

    new = another(PROGCACHE_TRUSTED_KEYS=keys["ours"], PROGCACHE_BUNDLES=unsigned)
    assert "(unsigned)" in new.cli("import", signed, unsigned, status=1).stderr
    assert not new.store.exists()
    assert "(unsigned)" in new.cli("warm").stderr and new.stats("entries") == (0,)
    assert new.call(app) == ([], ["test/1"], [(1, "miss unsigned")])

    new = another(PROGCACHE_TRUSTED_KEYS=keys["ours"], PROGCACHE_BUNDLES=signed)
    assert new.call(app) == (["test/1"], [], [(1, "hit")])
    assert new.json("import", signed)["added"] == 1


@pytest.fixture
def forge(on, keys, tmp_path):
    """Changes a signed bundle, and mends every checksum, as a forger would."""
    machine, path = on(PROGCACHE_SIGNING_KEY=tmp_path / "ours"), tmp_path / "bundle"
    machine.cli("import", FIXTURES / "recipes.bundle", env={"PROGCACHE_SIGNING_KEY": None})
    machine.sql("UPDATE binaries SET origin = 'built'")
    machine.cli("export", "--recipes", path)
    whole = path.read_bytes()[:-32]

    def changed(statements):
        path.write_bytes(whole)
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript(statements)
        with closing(Bundle(str(path))) as bundle:
            keys = [each.key for each in Catalog(bundle).queries.listing()]
            sums = [(bundle.entry(key).sealed(key).checksum, key) for key in keys]
        with closing(sqlite3.connect(path)) as database, database:
            database.executemany("UPDATE binaries SET checksum = ? WHERE key = ?", sums)
        path.write_bytes(path.read_bytes() + hashlib.sha256(path.read_bytes()).digest())
        return str(path)

    return changed


def test_a_signature_covers_every_part(forge, keys):
    trusted = [raw(keys["ours"])]
    transfer.check(forge(""), trusted)
    parts = ("kernels", "log", "facts", "vendor_binary", "machine_code")
    tables = ("entries", "binaries", "recipes", "signatures")
    for statements in (
        *(f"UPDATE binaries SET {part} = x'00'" for part in parts),
        "UPDATE recipes SET recipe = (SELECT max(recipe) FROM recipes)",
        "DELETE FROM recipes",
        "UPDATE signatures SET signature = substr(signature, 1, 40)",
        ";".join(f"UPDATE {table} SET key = upper(key)" for table in tables),
    ):
        transfer.check(path := forge(statements))
        with pytest.raises(Untrusted, match="bad-signature"):
            transfer.check(path, trusted)
    with pytest.raises(Untrusted, match="unsigned"):
        transfer.check(str(FIXTURES / "plain.bundle"), trusted)


def test_a_signature_is_as_the_manual_says(keys, tmp_path):
    signed = signing.Signer(str(tmp_path / "ours")).signed(record(1, 0)._replace(recipe=b"r"))
    parts = hashlib.sha256(b"64:%064x1:k0:2:{}0:0:1:r" % 1).hexdigest()
    assert signed.signature[:32] == raw(keys["ours"])
    public = Ed25519PublicKey.from_public_bytes(signed.signature[:32])
    public.verify(signed.signature[32:], f"progcache entry 1 {parts}".encode())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_key_files_as_people_save_them(keys, tmp_path, monkeypatch, encoding):
    text = f"# the lab\r\n\r\n {keys['ours'].upper()} # CI\r\n"
    (file := tmp_path / "clés de l'équipe").write_bytes(text.encode(encoding))
    monkeypatch.setenv("PROGCACHE_TRUSTED_KEYS", f"{file}{os.pathsep} {keys['theirs']}{os.pathsep}")
    assert settings.load().trusted_keys == tuple(map(raw, keys.values()))
    file.write_bytes((tmp_path / "ours").read_text().replace("\n", "\r\n").encode(encoding))
    assert signing.Signer(str(file)).signed(record(1)).signature.startswith(raw(keys["ours"]))


def test_a_slip_in_the_keys_never_turns_checking_off_or_shows_a_secret(keys, tmp_path, monkeypatch):
    private = (tmp_path / "ours").read_text()
    (tmp_path / "empty").touch()
    slips = [os.pathsep, keys["ours"][:-1], *(tmp_path / n for n in ("absent", "empty", "ours"))]
    for name, value in [
        *(("PROGCACHE_TRUSTED_KEYS", slip) for slip in (*slips, private)),
        *(("PROGCACHE_SIGNING_KEY", slip) for slip in (private, private.split("\n")[1])),
    ]:
        with monkeypatch.context() as patch, pytest.raises(progcache.Error, match=name) as caught:
            patch.setenv(name, str(value))
            settings.load()
        assert private.split("\n")[1][-20:] not in str(caught.value)


def test_with_an_unusable_signing_key_nothing_leaves_unsigned(another, keys, tmp_path):
    def app():
        return builds(1), progcache.default_cache().flush()

    machine = another(PROGCACHE_REMOTE=tmp_path, PROGCACHE_SIGNING_KEY=tmp_path / "ours.pub")
    assert machine.call(app) == ([(1, "miss first-seen")], False)
    assert len(machine.warnings) == 1 and "not an Ed25519 private key" in machine.warnings[0]
    machine.cli("export", tmp_path / "b.entry", status=2)
    assert not list(tmp_path.glob("*.entry"))


def test_the_releases_database_takes_signatures_after_init(server, keys, tmp_path):
    server.sql(database := server.new_database(), (FIXTURES / "shared.sql").read_text("utf-8"))
    signed = signing.Signer(str(tmp_path / "ours")).signed(record(1))
    with closing(open_tier(server.url(database))) as tier:
        assert tier.read(next(tier.listing("*")).key).signature == b""
        with pytest.raises(progcache.Error, match="remote init"):
            tier.upload([signed])
        tier.init()
        tier.upload([signed])
        assert tier.read(signed.label.key).signature == signed.signature


def test_the_releases_store_is_sound_without_the_new_tables(tmp_path):
    with closing(sqlite3.connect(shutil.copy(FIXTURES / "store/store.sqlite", tmp_path))) as old:
        assert not damage_is_proven(sqlite3.OperationalError("odd"), old)
        old.execute("DROP TABLE recipes")
        assert damage_is_proven(sqlite3.OperationalError("odd"), old)
