"""Parses the values of settings: sizes, durations, paths, patterns, URLs and keys.

In a parser, `what` names the value for an error, and a relative path starts at `folder`.
"""

from binascii import a2b_base64

from progcache import limits
from progcache.errors import BadType, BadValue
from progcache.unpatched import open, os, variable

PathLike = str | os.PathLike[str]
# The public keys whose signatures are accepted. None means that signatures are not checked.
Trusted = tuple[bytes, ...] | None

KINDS_OF_REMOTE = "a folder, or a URL with file://, http://, https://, s3:// or postgresql://"
PUBLIC_KEY_PREFIX = "ed25519-"

_YES, _NO = ("1", "yes", "y", "true", "on"), ("0", "no", "n", "false", "off")
_LOG_LEVELS = ("debug", "info", "warning", "warn", "error", "critical")
_SECONDS = {
    "s sec secs second seconds": 1,
    "m min mins minute minutes": 60,
    "h hr hrs hour hours": 3600,
    "d day days": 86400,
    "w week weeks": 7 * 86400,
    "y year years": 365 * 86400,
}
_WEB_SCHEMES, _DATABASE_SCHEMES = ("http", "https", "s3"), ("postgres", "postgresql")
_FILE_PARAMETERS = ("passfile", "sslrootcert", "sslcert", "sslkey", "sslcrl", "sslcrldir")
_PEM_FRAME = ("-----BEGIN PUBLIC KEY-----", "-----END PUBLIC KEY-----")
# How the base64 of an Ed25519 public key begins, and its unpadded length: OpenSSH's and OpenSSL's.
_BASE64_KEYS = {"AAAAC3NzaC1lZDI1NTE5AAAAI": 68, "MCowBQYDK2VwAyEA": 59}
# Signs of a private key: the words in its file, and how OpenSSL's and OpenSSH's base64 begins.
_PRIVATE_KEY_SIGNS = ("PRIVATE KEY", "MC4CAQAwBQYDK2Vw", "b3BlbnNzaC1rZXktdjE")
_HIDDEN = "(hidden)"
_PLAIN_PARAMETERS = ("host", "port", "user", "dbname", "service", "sslmode", *_FILE_PARAMETERS)


def absolute(path: object, what: str, folder: str = "") -> str:
    if not isinstance(path, str | os.PathLike):
        raise BadType(what, "a path", path)
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise BadValue(f"{what} {text!r} is not a path")
    return os.path.abspath(os.path.join(folder, os.path.expanduser(text)))


def with_variables(path: str, what: str) -> str:
    """Expands $NAME and ${NAME} in a path from a file. $$ stands for one $."""
    import re

    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if found[0] == "${":
            raise BadValue(f"{what} has a ${{ that is no variable; write ${{NAME}}, or $$ for a $")
        if name and not variable(name):
            cause = f"{what} uses the variable {name}, which is not set or is empty"
            raise BadValue(f"{cause}; write $$ for a $")
        return variable(name) if name else "$"

    return re.sub(r"(?a)\$(?:\$|([^\W\d]\w*)|\{(\w+)\}|\{)", value, path)


def parse_size(value: object, what: str) -> int:
    """Returns bytes. kB, MB, GB and TB are powers of 1000; KiB, MiB, K, M and so on, of 1024."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise BadType(what, "a number of bytes or a text such as '500MB'", value)
    size, unit = _quantity(value) if isinstance(value, str) else (value, "")
    if unit[:1] in ("k", "m", "g", "t") and unit[1:] in ("", "b", "i", "ib"):
        size *= (1000 if unit[1:] == "b" else 1024) ** ("kmgt".index(unit[0]) + 1)
    elif unit not in ("", "b", "byte", "bytes"):
        size = 0
    if not 1 <= size < 1 << 62:
        raise BadValue(
            f"{what}={value!r} is not a size from 1 byte to 4 EiB; use for example 500MB or 2GiB"
        )
    return int(size)


def parse_duration(value: object, what: str) -> float:
    """Returns seconds, given a number, a timedelta or a text with a unit."""
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise BadType(what, "seconds, a timedelta or a text such as '30d'", value)
    number, unit = _quantity(value) if isinstance(value, str) else (value, "s")
    if unit == "m" and "M" in str(value):
        raise BadValue(f"{what}={value!r} may mean minutes or months; use min or d")
    for spellings, seconds in _SECONDS.items():
        if number >= 0 and (unit in spellings.split() or (number, unit) == (0, "")):
            return float(number * seconds)
    raise BadValue(f"{what}={value!r} is not a duration; use for example 30d, 12h, 15min or 90s")


def key_file_text(path: str, what: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(limits.KEY_FILE_BYTES + 1)
    except OSError as error:
        raise BadValue(f"{what}: cannot read {path}: {error.strerror}") from None
    if len(data) > limits.KEY_FILE_BYTES:
        raise BadValue(f"{what}: {path} is too large for a file of keys")
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # as PowerShell writes files
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")


def unquoted(text: str) -> str:
    """Removes quotes on Windows, where `set` keeps them in a value and no path can contain one."""
    return text.strip().replace('"', "") if os.name == "nt" else text.strip()


def _quantity(text: str) -> tuple[float, str]:
    """Splits the text into a number and a lower-case unit. The number is -1 if there is none."""
    text = unquoted(text).lower()
    digits = text.rstrip("abcdefghijklmnopqrstuvwxyz")
    is_number = digits.rstrip().replace(".", "", 1).isdecimal() and len(digits) < 64
    return float(digits) if is_number else -1, text[len(digits) :]


def _path(text: object, what: str, folder: str) -> str | None:
    return absolute(path, what, folder) if (path := unquoted(str(text))) else None


def _paths(given: object, what: str, folder: str) -> tuple[str, ...]:
    paths = given if isinstance(given, list) else _as_in_path(str(given))
    return tuple(absolute(path, what, folder) for path in paths if path)


def _as_in_path(text: str) -> list[str]:
    """Splits a list as PATH is split. On Windows, a path that contains ";" is in quotes."""
    if os.name == "nt":
        pieces = enumerate(text.split('"'))  # every second piece is inside quotes
        parted = "".join(piece if at % 2 else piece.replace(";", "\0") for at, piece in pieces)
        if "\0" in parted or os.path.exists(parted):  # otherwise the quotes enclose the whole list
            return parted.split("\0")
    return unquoted(text).split(os.pathsep)


def _patterns(given: object, what: str, folder: str) -> tuple[str, ...]:
    text = ",".join(given) if isinstance(given, list) else unquoted(str(given))
    return tuple(filter(None, map(str.strip, text.split(","))))


def _size(given: object, what: str, folder: str) -> int:
    return parse_size(str(given) if isinstance(given, bool) else given, what)


def _switch(given: object, what: str, folder: str) -> bool:
    if (word := unquoted(str(given)).lower()) not in _YES + _NO:
        raise BadValue(f"{what}={given!r} is neither yes nor no; use 1 or 0")
    return word in _YES


def _log_level(text: object, what: str, folder: str) -> str:
    if (word := unquoted(str(text)).lower()) not in (*_LOG_LEVELS, "off"):
        raise BadValue(f"{what}={text!r} is not a level; use debug, info, warning, error or off")
    return "CRITICAL" if word == "off" else word.upper()


def parse_url(given: object, what: str, folder: str = "") -> str | None:
    if isinstance(given, os.PathLike):
        return absolute(given, what)
    if not isinstance(given, str):
        raise BadType(what, "a URL as text, or a path", given)
    url = unquoted(given)
    scheme, has_scheme, rest = url.lower().partition("://")
    if not url or (has_scheme and scheme in _WEB_SCHEMES):
        return url or None
    if has_scheme and scheme in _DATABASE_SCHEMES:
        return _with_absolute_files(url, folder)
    if has_scheme and scheme == "file":
        from urllib.parse import unquote

        if not rest.startswith(("/", "localhost/")):
            raise BadValue(
                f"{what} must have three slashes after file:, as in file:///shared/cache"
            )
        path = unquote(url[url.index("/", len("file://")) :], errors="surrogateescape")
        has_drive = path[1:2].isalpha() and path[2:3] == ":"
        return absolute(path[1:] if has_drive else path, what)
    # A mistyped URL must not become a folder, least of all one that is named after a password.
    first_name = url.replace("\\", "/").partition("/")[0]
    lacks_colon = "//" in url and url.lower().partition("//")[0] in _WEB_SCHEMES + _DATABASE_SCHEMES
    if has_scheme or lacks_colon or ":" in first_name[2:] or "password=" in url.lower():
        raise BadValue(f"{what} must be {KINDS_OF_REMOTE}")
    return absolute(url, what, folder)


def _with_absolute_files(url: str, folder: str) -> str:
    """Makes the paths in a database's URL absolute, since the uploader runs in another folder."""
    from urllib.parse import quote, unquote

    place, mark, query = url.partition("?")
    pairs = []
    for pair in query.split("&"):
        name, equals, value = pair.partition("=")
        if name in _FILE_PARAMETERS and value not in ("", "system"):
            value = quote(os.fsencode(os.path.abspath(os.path.join(folder, unquote(value)))))
        pairs.append(name + equals + value)
    return place + mark + "&".join(pairs)


def without_secrets(url: str) -> str:
    """The URL for showing. It keeps only the parts that are known to hold no password or token."""
    scheme, has_scheme, rest = url.partition("://")
    if not has_scheme:
        return url
    login, at, place = rest.rpartition("@")
    place, mark, query = place.partition("?")
    if set(login) & set("/?=") or set(place) & set("#="):  # an unescaped secret may be anywhere
        return f"{scheme}://{_HIDDEN}"
    user, colon, _ = login.partition(":")
    if colon or (at and scheme.lower() in _WEB_SCHEMES):  # there, a lone word may be a token
        login = f"{user}:{_HIDDEN}" if colon else _HIDDEN
    pairs = [e if e.partition("=")[0] in _PLAIN_PARAMETERS else _HIDDEN for e in query.split("&")]
    shown = f"{scheme}://{login}{at}{place}"
    return f"{shown}?{'&'.join(pairs)}" if mark else shown


def _key_path(text: object, what: str, folder: str) -> str | None:
    if any(sign in str(text) for sign in _PRIVATE_KEY_SIGNS):
        raise BadValue(f"{what} holds a private key; give it the name of the key's file instead")
    return _path(text, what, folder)


def _public_keys(given: object, what: str, folder: str) -> tuple[bytes, ...]:
    """Parses a list in which each item is a public key, or a file with a key on each line."""
    keys = []
    items = given if isinstance(given, list) else unquoted(str(given)).split(os.pathsep)
    for item in filter(None, map(str.strip, items)):
        if key := _public_key(item):
            keys.append(key)
            continue
        path = _key_path(item, what, folder) or ""
        for number, line in enumerate(key_file_text(path, what).splitlines(), 1):
            if key := _public_key(line := line.partition("#")[0].strip()):
                keys.append(key)
            elif line and line not in _PEM_FRAME:
                raise BadValue(
                    f"{what}: line {number} of {path} is not an Ed25519 public key; "
                    "`progcache keygen FILE` writes one to FILE.pub"
                )
    if given and unquoted(str(given)) and not keys:
        raise BadValue(f"{what} names no public key")
    return tuple(keys)


def _public_key(text: str) -> bytes | None:
    """Parses a key from `progcache keygen`, `ssh-keygen -t ed25519` or `openssl pkey -pubout`."""
    digits = text.lower().removeprefix(PUBLIC_KEY_PREFIX)
    if len(text) > len(digits) == 64 and not digits.strip("0123456789abcdef"):
        return bytes.fromhex(digits)
    bare = text.removeprefix("ssh-ed25519").removeprefix(_PEM_FRAME[0]).partition(_PEM_FRAME[1])[0]
    word = next(iter(bare.split()), "")
    for start, length in _BASE64_KEYS.items():
        letters = word[:length].replace("+", "").replace("/", "")
        is_base64 = letters.isascii() and letters.isalnum() and word[length:] == "=" * (-length % 4)
        if word.startswith(start) and len(word) >= length and is_base64:
            return a2b_base64(word)[-32:]
    return None


PARSERS = {
    "switch": _switch,
    "size": _size,
    "path": _path,
    "file": _path,
    "paths": _paths,
    "patterns": _patterns,
    "url": parse_url,
    "key file": _key_path,
    "keys": _public_keys,
    "level": _log_level,
}
