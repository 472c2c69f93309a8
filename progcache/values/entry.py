"""An entry: what is kept for one key, how it is hashed, and whether it may run."""

from hashlib import sha256
from typing import NamedTuple

from xxhash import xxh3_128

from progcache.settings.parsers import PUBLIC_KEY_PREFIX, Trusted
from progcache.values import reasons
from progcache.values.verdict import Untrusted


def digest(*parts: bytes) -> str:
    """SHA-256 of the parts. Each is preceded by its length, so ("ab", "c") is not ("a", "bc")."""
    state = sha256()
    for part in parts:
        state.update(b"%d:" % len(part))
        state.update(part)
    return state.hexdigest()


def digest_named(values: dict[str, str]) -> str:
    text = "".join([f"{len(name)}:{name}{len(value)}:{value}" for name, value in values.items()])
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


_PROVENANCE = b'{"":"'  # an entry's facts begin like this if they hold a provenance


class Provenance(NamedTuple):
    """What an entry was made with, beyond what its key covers. Format 1 did not record this."""

    driver_build: str
    c_library: str  # a digest of the C library's headers that the source includes; usually empty
    scan: str  # the version of the header scan that allowed the key
    revision: int = 0  # of the driver's row

    def as_text(self) -> str:
        text = f"{self.driver_build} {self.c_library} {self.scan}"
        return f"{text} {self.revision}" if self.revision else text


class Entry(NamedTuple):
    checksum: str
    kernels: bytes  # names, joined by ";"
    log: bytes
    facts: bytes  # the provenance, and the source build's answers, as JSON
    binary: bytes
    machine_code: bytes  # tried before the binary; may be empty
    compile_seconds: float

    @property
    def parts(self) -> tuple[bytes, ...]:
        """The content, in the order in which it is stored, checksummed and signed."""
        return self.kernels, self.log, self.facts, self.binary, self.machine_code

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    @property
    def kernel_names(self) -> list[bytes]:
        return list(filter(None, self.kernels.split(b";")))

    @property
    def provenance(self) -> Provenance | None:
        return provenance_in(self.facts)

    def sealed(self, key: str) -> "Entry":
        return self._replace(checksum=self._checksum(key))

    def is_whole(self, key: str) -> bool:
        return self.checksum == self._checksum(key)

    def _checksum(self, key: str) -> str:
        """Detects damage, not forgery, so a fast hash will do. SHA-256 would be half a hit's time.

        The key is hashed too, so that an intact entry under the wrong key counts as damaged.
        """
        parts = self.parts
        state = xxh3_128(f"{key} [{', '.join([str(len(part)) for part in parts])}]".encode())
        for part in parts:
            state.update(part)
        return state.hexdigest()


def provenance_in(facts: bytes) -> Provenance | None:
    """The provenance is the first member of the facts, so a hit need not parse the JSON."""
    if not facts.startswith(_PROVENANCE):
        return None
    text = facts[len(_PROVENANCE) : facts.find(b'"', len(_PROVENANCE))].decode("latin-1")
    driver_build, c_library, scan, revision, *_ = *text.split(" "), "", "", ""
    return Provenance(driver_build, c_library, scan, int(revision) if revision.isdecimal() else 0)


def outdates(new: Provenance | None, old: Provenance | None) -> bool:
    """Whether a new entry should replace the old entry under its key, judging by provenance."""
    return new is not None and (old is None or new.revision > old.revision)


def clashes(new: Provenance | None, old: Provenance | None) -> bool:
    """Whether two entries of one key serve different machines, so that both must be kept."""
    if new is None or old is None or new.revision != old.revision:
        return False
    return (new.driver_build, new.c_library) != (old.driver_build, old.c_library)


def key_beside(key: str, driver_build: str, c_library: str) -> str:
    """Where an entry goes if it clashes with the one that came first to its key."""
    return digest_named({"key": key, "driver build": driver_build, "C library": c_library})


NOBODY_IS_TRUSTED = "PROGCACHE_TRUSTED_KEYS is set and empty, so nobody is trusted"


def may_run(origin: str | None, signer: str | None, trusted: Trusted) -> bool:
    """With trusted keys set, an entry must be built here or signed by one of those keys."""
    return trusted is None or origin == "built" or any(key.hex() == signer for key in trusted)


def untrusted(place: str, signer: str | None, trusted: Trusted, unsigned: str) -> Untrusted:
    """The error for an untrusted entry. `unsigned` ends its message if there is no signer."""
    reason = reasons.BAD_SIGNATURE if signer else reasons.UNSIGNED
    whose = f"names the signer {PUBLIC_KEY_PREFIX}{signer}, which is not in PROGCACHE_TRUSTED_KEYS"
    cause = f"is not used: {NOBODY_IS_TRUSTED}" if trusted == () else whose if signer else unsigned
    return Untrusted(reason, f"an entry in {place} {cause}")
