"""Ed25519 signatures: made as an entry leaves a machine, and checked as it enters another."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import ExitStack, suppress

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from progcache.model import reasons
from progcache.model.digest import digest
from progcache.model.entry import Entry
from progcache.model.errors import BadValue, Error, Untrusted
from progcache.model.record import Record
from progcache.model.settings import PUBLIC_KEY_PREFIX, key_file_text

_PUBLIC_LENGTH = 32  # with which a signature begins


class Signer:
    def __init__(self, path: str) -> None:
        from cryptography.hazmat.primitives import serialization  # slow, and no reader needs it

        text, private = key_file_text(path, "PROGCACHE_SIGNING_KEY"), None
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            private = serialization.load_pem_private_key(text.encode(), None)
        if not isinstance(private, Ed25519PrivateKey):
            raise BadValue(
                f"PROGCACHE_SIGNING_KEY: {path} is not an Ed25519 private key without a "
                "passphrase; `progcache keygen` makes one"
            )
        self._private, self._public = private, private.public_key().public_bytes_raw()

    def signed(self, record: Record) -> Record:
        assert record.entry
        message = _message(record.label.key, record.entry, record.recipe)
        return record._replace(signature=self._public + self._private.sign(message))

    def has_signed(self, key: str, entry: Entry, signature: bytes) -> bool:
        with suppress(Untrusted):
            check([self._public], "", key, entry, signature)
            return True
        return False


def check(
    trusted: Collection[bytes],
    origin: str,
    key: str,
    entry: Entry,
    signature: bytes,
    recipe: bytes | None = None,
) -> None:
    """Raises unless one of the trusted keys signed just this entry and recipe for this key."""
    public, proof = signature[:_PUBLIC_LENGTH], signature[_PUBLIC_LENGTH:]
    if not signature:
        raise Untrusted(reasons.UNSIGNED, f"an entry in {origin} is not signed")
    if public not in trusted:
        whose = f"{PUBLIC_KEY_PREFIX}{public.hex()}, which is not in PROGCACHE_TRUSTED_KEYS"
        raise Untrusted(reasons.BAD_SIGNATURE, f"an entry in {origin} names the signer {whose}")
    try:
        Ed25519PublicKey.from_public_bytes(public).verify(proof, _message(key, entry, recipe))
    except InvalidSignature:
        detail = f"an entry in {origin} is not what was signed"
        raise Untrusted(reasons.BAD_SIGNATURE, detail) from None


def signer_of(signature: bytes) -> str:
    return signature[:_PUBLIC_LENGTH].hex()


def make_pair(path: str) -> str:
    """Writes both files or neither, and replaces none. Returns the public key."""
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    private = Ed25519PrivateKey.generate()
    public = PUBLIC_KEY_PREFIX + private.public_key().public_bytes_raw().hex()
    secret = private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    files = ((path, secret, 0o600), (path + ".pub", f"{public}\n".encode(), 0o644))
    with ExitStack() as undo:
        for name, content, mode in files:
            try:
                with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    undo.callback(os.unlink, name)
                    file.write(content)
            except FileExistsError:
                raise Error(f"{name} exists; remove it or choose another name") from None
            except OSError as error:
                raise Error(f"cannot write {name}: {error.strerror}") from None
        undo.pop_all()
    return public


def _message(key: str, entry: Entry, recipe: bytes | None) -> bytes:
    return f"progcache entry 1 {digest(key.encode(), *entry[1:6], recipe or b'')}".encode()
