"""Whose entries may run: the public keys that a user trusts, and the test of an entry's origin."""

import re
from binascii import a2b_base64

from progcache.model import reasons
from progcache.model.errors import Untrusted

# None: PROGCACHE_TRUSTED_KEYS is not set, and every entry may run.
Trusted = tuple[bytes, ...] | None

PUBLIC_KEY_PREFIX = "ed25519-"
NOBODY = "PROGCACHE_TRUSTED_KEYS is set and empty, so nobody is trusted"

_OURS = f"(?i){PUBLIC_KEY_PREFIX}([0-9a-f]{{64}})"
# In base64, a fixed header and then the key's 32 bytes.
_OF_OPENSSH = r"ssh-ed25519\s+(AAAAC3NzaC1lZDI1NTE5AAAAI[A-Za-z0-9+/]{43})(?:\s.*)?"
_OF_OPENSSL = r"(?:-+BEGIN PUBLIC KEY-+\s*)?(MCowBQYDK2VwAyEA[A-Za-z0-9+/]{43}=)(?:\s*-+END.*)?"


def public_key_in(text: str) -> bytes | None:
    """As `progcache keygen`, `ssh-keygen -t ed25519` or `openssl pkey -pubout` writes it."""
    if match := re.fullmatch(_OURS, text):
        return bytes.fromhex(match[1])
    match = re.fullmatch(_OF_OPENSSH, text) or re.fullmatch(_OF_OPENSSL, text)
    return a2b_base64(match[1])[-32:] if match else None


def passes(origin: str | None, signer: str | None, trusted: Trusted) -> bool:
    """Whether a stored entry was built here, or was verified as the work of a trusted key."""
    return trusted is None or origin == "built" or any(key.hex() == signer for key in trusted)


def refusal(place: str, signer: str | None, trusted: Trusted, unsigned: str) -> Untrusted:
    """`unsigned` ends the sentence for an entry that has no signer."""
    reason = reasons.BAD_SIGNATURE if signer else reasons.UNSIGNED
    whose = f"names the signer {PUBLIC_KEY_PREFIX}{signer}, which is not in PROGCACHE_TRUSTED_KEYS"
    cause = f"is not used: {NOBODY}" if trusted == () else whose if signer else unsigned
    return Untrusted(reason, f"an entry in {place} {cause}")
