"""What is kept for one key, in every tier."""

from typing import NamedTuple

from xxhash import xxh3_128

_PROVENANCE = b'{"":"'  # how the facts begin that have one


class Provenance(NamedTuple):
    """What an entry was made with, beyond its key. Entries of format 1 do not tell."""

    driver_build: str
    c_library: str  # a digest of those of its headers that the source names; mostly empty
    scan: str  # the version of the header scan that allowed the key


class Entry(NamedTuple):
    checksum: str
    kernels: bytes  # names, joined by ";"
    log: bytes
    facts: bytes  # the provenance, and the source build's answers, as JSON
    binary: bytes
    machine_code: bytes  # tried before the binary; may be empty
    compile_seconds: float

    @property
    def size(self) -> int:
        return sum(map(len, self[1:6]))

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
        """Against damage, not forgery, so a fast hash serves: SHA-256 would be half of a hit.

        With the key, so that a whole entry under another key counts as damage too.
        """
        parts = self[1:6]
        state = xxh3_128(f"{key} [{', '.join([str(len(part)) for part in parts])}]".encode())
        for part in parts:
            state.update(part)
        return state.hexdigest()


def provenance_in(facts: bytes) -> Provenance | None:
    """It is the first member, so that a hit need not parse the JSON."""
    if not facts.startswith(_PROVENANCE):
        return None
    text = facts[len(_PROVENANCE) : facts.find(b'"', len(_PROVENANCE))].decode("latin-1")
    return Provenance._make([*text.split(" "), "", ""][:3])


def is_of_another_build(new: Provenance | None, old: Provenance | None) -> bool:
    """Whether an entry that arrives should replace one that has the same key."""
    if new is None or old is None:
        return new is not None
    return (new.driver_build, new.c_library) != (old.driver_build, old.c_library)
