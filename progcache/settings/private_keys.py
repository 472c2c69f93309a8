"""Reads the file of a signing key. Only a signer pays for the import of cryptography."""

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from progcache.errors import BadValue
from progcache.settings.parsers import key_file_text


def private_key(path: str) -> Ed25519PrivateKey:
    text = key_file_text(path, "the signing key")
    is_of_openssh = "OPENSSH PRIVATE KEY" in text
    load = (
        serialization.load_ssh_private_key if is_of_openssh else serialization.load_pem_private_key
    )
    try:
        private: object = load(text.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        private = None
    if not isinstance(private, Ed25519PrivateKey):
        raise BadValue(
            f"the signing key: {path} is not an Ed25519 private key without a "
            "passphrase; `progcache keygen` makes one"
        )
    return private
