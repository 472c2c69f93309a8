"""Ed25519 signatures: made as an entry leaves a machine, and checked as it enters another."""

from __future__ import annotations

from contextlib import ExitStack, suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from progcache.errors import Error
from progcache.settings.parsers import PUBLIC_KEY_PREFIX, Trusted
from progcache.unpatched import open, os
from progcache.values import reasons
from progcache.values.entry import Entry, digest, may_run, untrusted
from progcache.values.record import Record
from progcache.values.verdict import Untrusted

_PUBLIC_LENGTH = 32  # a stored signature begins with the public key, of this length


class Signer:
    def __init__(self, path: str, trusted: Trusted = None) -> None:
        from progcache.settings.private_keys import private_key  # slow, and no reader needs it

        private = private_key(path)
        self._private, self._public = private, private.public_key().public_bytes_raw()
        self._trusted = (self._public, *(trusted or ()))

    def vouches_for(self, record: Record) -> bool:
        """Whether the entry was built here, or verified as signed by this key or a trusted one."""
        return may_run(record.origin, record.signer, self._trusted)

    def signed(self, record: Record) -> Record:
        assert record.entry
        message = _message(record.label.key, record.entry, record.recipe)
        return record._replace(signature=self._public + self._private.sign(message))

    def has_signed(self, key: str, entry: Entry, signature: bytes) -> bool:
        return signer_of(key, entry, signature) == self._public.hex()


def signer_of(key: str, entry: Entry, signature: bytes, recipe: bytes | None = None) -> str | None:
    """Returns the signer's public key if the signature fits this key, entry and recipe."""
    public, proof = signature[:_PUBLIC_LENGTH], signature[_PUBLIC_LENGTH:]
    with suppress(InvalidSignature, ValueError):
        Ed25519PublicKey.from_public_bytes(public).verify(proof, _message(key, entry, recipe))
        return public.hex()
    return None


def check(
    trusted: Trusted,
    place: str,
    key: str,
    entry: Entry,
    signature: bytes,
    recipe: bytes | None = None,
) -> str | None:
    """Returns the signer. If `trusted` is given, raises Untrusted unless the signer is in it."""
    signer = signer_of(key, entry, signature, recipe)
    if may_run(None, signer, trusted):
        return signer
    if signature and not signer and trusted:
        raise Untrusted(reasons.BAD_SIGNATURE, f"an entry in {place} does not match its signature")
    raise untrusted(place, signer, trusted, "is not signed")


def make_pair(path: str) -> str:
    """Writes both key files or neither, and overwrites no file. Returns the public key."""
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
    return f"progcache entry 1 {digest(key.encode(), *entry.parts, recipe or b'')}".encode()
