"""The PROGCACHE_* settings, and the parsers of their sizes, durations, paths, URLs and keys.

`progcache run` imports this module before it starts a program. To keep that start quick, the
module does not import `re`, `typing` or `collections`.
"""

import os
from binascii import a2b_base64

from progcache import limits
from progcache.errors import BadType, BadValue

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
# This variable lists the misspelt names already reported, so child processes do not repeat them.
_REPORTED = "_PROGCACHE_MISSPELT"


class Settings:
    """The value of each setting in `TABLE`. The class attributes are the defaults."""

    directory: str | None = None  # None means the user's cache folder
    max_size: int = limits.STORE_BYTES
    disabled: bool = False
    readonly: bool = False
    strict: bool = False
    background: bool = True
    bundles: tuple[str, ...] = ()
    remote: str | None = None  # a URL, or a folder's absolute path
    signing_key: str | None = None  # the path of the private key's file
    trusted_keys: Trusted = None
    log_level: str | None = None
    log_file: str | None = None

    def __init__(self, **values: object) -> None:
        vars(self).update(values)


class Setting:
    def __init__(self, name: str, field: str, kind: str, meaning: str) -> None:
        """`field` names the attribute of `Settings`, and `kind` names the parser in `_PARSERS`."""
        self.variable, self.field, self.kind, self.meaning = (
            f"PROGCACHE_{name}",
            field,
            kind,
            meaning,
        )


# DISABLE comes first, because `load` must know it before it meets a bad setting.
TABLE = (
    Setting("DISABLE", "disabled", "switch", "1 turns the cache off"),
    Setting("DIR", "directory", "path", "the folder of the local store"),
    Setting("MAX_SIZE", "max_size", "size", "the most disk space that the store may take"),
    Setting("READONLY", "readonly", "switch", "1 uses the store and never writes to it"),
    Setting("STRICT", "strict", "switch", "1 makes a fault of the cache an error"),
    Setting("BACKGROUND", "background", "switch", "0 keeps builds from starting other processes"),
    Setting("BUNDLES", "bundles", "paths", "bundle files to read, separated as in PATH"),
    Setting("REMOTE", "remote", "url", "the shared store, as a folder or a URL"),
    Setting("SIGNING_KEY", "signing_key", "key file", "the private key file that signs entries"),
    Setting("TRUSTED_KEYS", "trusted_keys", "keys", "the public keys of trusted signers"),
    Setting("LOG", "log_level", "level", "debug, info, warning, error or off"),
    Setting("LOG_FILE", "log_file", "path", "a file to which every process adds its log"),
)


def load(
    directory: PathLike | None = None,
    *,
    max_size: int | str | None = None,
    readonly: bool | None = None,
    strict: bool | None = None,
    bundles: object = None,
    remote: PathLike | None = None,
    for_builds: bool = False,
) -> Settings:
    """Takes each setting from its argument, else from its variable, else from its default.

    With `for_builds`, bad variables are ignored if PROGCACHE_DISABLE is on, so it always works.
    """
    values: dict[str, object] = {}
    if directory is not None:
        values["directory"] = absolute(directory, "directory")
    if max_size is not None:
        values["max_size"] = parse_size(max_size, "max_size")
    for name, switch in (("readonly", readonly), ("strict", strict)):
        if not isinstance(switch, int | None):
            raise BadType(name, "True, False or None", switch)
        values |= {} if switch is None else {name: bool(switch)}
    if bundles is not None:
        paths = bundles if isinstance(bundles, list | tuple) else [bundles]
        values["bundles"] = tuple(absolute(path, "a bundle") for path in paths)
    if remote is not None:
        values["remote"] = _url(remote, "remote") or None

    for setting in (each for each in TABLE if each.field not in values):
        try:
            values |= _from_variable(setting)
        except BadValue:
            if not (for_builds and values.get("disabled")):
                raise
    return Settings(**values)


def load_valid() -> Settings:
    """Leaves out the bad variables. It finds the log in which to report that `load` has failed."""
    values: dict[str, object] = {}
    for setting in TABLE:
        try:
            values |= _from_variable(setting)
        except BadValue:
            continue
    return Settings(**values)


def _from_variable(setting: Setting) -> dict[str, object]:
    text = os.environ.get(setting.variable)
    # A missing CI secret leaves PROGCACHE_TRUSTED_KEYS set but empty, which must trust nobody.
    if text is None or not (_unquoted(text) or setting.field == "trusted_keys"):
        return {}
    return {setting.field: _PARSERS[setting.kind](text.strip(), setting.variable)}


def as_variables(chosen: Settings, *fields: str) -> dict[str, str]:
    """The variables that give another process these settings, in whatever folder it runs."""
    texts = {
        "directory": chosen.directory,
        "bundles": os.pathsep.join(
            f'"{path}"' if os.name == "nt" and ";" in path else path for path in chosen.bundles
        ),
        "remote": chosen.remote,
        "signing_key": chosen.signing_key,
        "log_level": chosen.log_level,
        "log_file": chosen.log_file,
    }
    if chosen.trusted_keys is not None:
        keys = (PUBLIC_KEY_PREFIX + key.hex() for key in chosen.trusted_keys)
        texts["trusted_keys"] = os.pathsep.join(keys) or " "  # Windows drops an empty variable
    wanted = (each for each in TABLE if each.field in fields)
    return {each.variable: text for each in wanted if (text := texts.get(each.field))}


def misspellings() -> list[str]:
    """A warning for each PROGCACHE_ variable that is no setting. Each is returned only once."""
    known = [setting.variable for setting in TABLE]
    reported = os.getenv(_REPORTED, "").split("=")
    unknown = [
        name
        for name in os.environ
        if name[:9].upper() == "PROGCACHE"
        and name not in (*known, *reported)
        and not name.startswith("PROGCACHE_TEST_")
    ]
    if not unknown:
        return []
    from difflib import get_close_matches

    os.environ[_REPORTED] = "=".join(reported + unknown)
    return [
        f"{name} is not a setting; the nearest is {get_close_matches(name.upper(), known, 1, 0)[0]}"
        for name in unknown
    ]


def absolute(path: object, what: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise BadType(what, "a path", path)
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise BadValue(f"{what} {text!r} is not a path")
    return os.path.abspath(os.path.expanduser(text))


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


def _unquoted(text: str) -> str:
    """Removes quotes on Windows, where `set` keeps them in a value and no path can contain one."""
    return text.strip().replace('"', "") if os.name == "nt" else text.strip()


def _quantity(text: str) -> tuple[float, str]:
    """Splits the text into a number and a lower-case unit. The number is -1 if there is none."""
    text = _unquoted(text).lower()
    digits = text.rstrip("abcdefghijklmnopqrstuvwxyz")
    is_number = digits.rstrip().replace(".", "", 1).isdecimal() and len(digits) < 64
    return float(digits) if is_number else -1, text[len(digits) :]


def _path(text: str, what: str) -> str:
    return absolute(_unquoted(text), what)


def _paths(text: str, what: str) -> tuple[str, ...]:
    """Splits a list of paths as in PATH. On Windows, a path that contains ";" is in quotes."""
    paths = _unquoted(text).split(os.pathsep)
    if os.name == "nt":
        pieces = enumerate(text.split('"'))  # every second piece is inside quotes
        parted = "".join(piece if at % 2 else piece.replace(";", "\0") for at, piece in pieces)
        if "\0" in parted or os.path.exists(parted):  # otherwise the quotes enclose the whole list
            paths = parted.split("\0")
    return tuple(absolute(path, what) for path in paths if path)


def _switch(text: str, what: str) -> bool:
    if (word := _unquoted(text).lower()) not in _YES + _NO:
        raise BadValue(f"{what}={text!r} is neither yes nor no; use 1 or 0")
    return word in _YES


def _log_level(text: str, what: str) -> str:
    if (word := _unquoted(text).lower()) not in (*_LOG_LEVELS, "off"):
        raise BadValue(f"{what}={text!r} is not a level; use debug, info, warning, error or off")
    return "CRITICAL" if word == "off" else word.upper()


def _url(given: object, what: str) -> str:
    if isinstance(given, os.PathLike):
        return absolute(given, what)
    if not isinstance(given, str):
        raise BadType(what, "a URL as text, or a path", given)
    url = _unquoted(given)
    scheme, has_scheme, rest = url.lower().partition("://")
    if not url or (has_scheme and scheme in _WEB_SCHEMES):
        return url
    if has_scheme and scheme in (*_DATABASE_SCHEMES, "file"):
        from urllib import parse

        if scheme != "file":  # the uploader runs in another folder, so paths must be absolute
            place, mark, query = url.partition("?")
            pairs = [list(pair.partition("=")) for pair in query.split("&")]
            for pair in pairs:
                if pair[0] in _FILE_PARAMETERS and pair[2] not in ("", "system"):
                    pair[2] = parse.quote(os.fsencode(os.path.abspath(parse.unquote(pair[2]))))
            return place + mark + "&".join(map("".join, pairs))
        if rest.startswith(("/", "localhost/")):
            path = parse.unquote(url[url.index("/", len("file://")) :], errors="surrogateescape")
            has_drive = path[1:2].isalpha() and path[2:3] == ":"
            return absolute(path[1:] if has_drive else path, what)
        raise BadValue(f"{what} must have three slashes after file:, as in file:///shared/cache")
    # A mistyped URL must not become a folder, least of all one that is named after a password.
    first_name = url.replace("\\", "/").partition("/")[0]
    lacks_colon = "//" in url and url.lower().partition("//")[0] in _WEB_SCHEMES + _DATABASE_SCHEMES
    if has_scheme or lacks_colon or ":" in first_name[2:] or "password=" in url.lower():
        raise BadValue(f"{what} must be {KINDS_OF_REMOTE}")
    return absolute(url, what)


def _key_path(text: str, what: str) -> str:
    if any(sign in text for sign in _PRIVATE_KEY_SIGNS):
        raise BadValue(f"{what} holds a private key; give it the name of the key's file instead")
    return _path(text, what)


def _public_keys(text: str, what: str) -> tuple[bytes, ...]:
    """Parses a list in which each item is a public key, or a file with a key on each line."""
    keys = []
    for item in filter(None, map(str.strip, _unquoted(text).split(os.pathsep))):
        if key := _public_key(item):
            keys.append(key)
            continue
        path = _key_path(item, what)
        for number, line in enumerate(key_file_text(path, what).splitlines(), 1):
            if key := _public_key(line := line.partition("#")[0].strip()):
                keys.append(key)
            elif line and line not in _PEM_FRAME:
                raise BadValue(
                    f"{what}: line {number} of {path} is not an Ed25519 public key; "
                    "`progcache keygen FILE` writes one to FILE.pub"
                )
    if _unquoted(text) and not keys:
        raise BadValue(f"{what} names no public key")
    return tuple(keys)


def _public_key(text: str) -> bytes | None:
    """Parses a key from `progcache keygen`, `ssh-keygen -t ed25519` or `openssl pkey -pubout`."""
    digits = text.lower().removeprefix(PUBLIC_KEY_PREFIX)
    if len(text) > len(digits) == 64 and not digits.strip("0123456789abcdef"):
        return bytes.fromhex(digits)
    bare = text.removeprefix("ssh-ed25519").removeprefix(_PEM_FRAME[0]).partition(_PEM_FRAME[1])[0]
    for word in bare.split()[:1]:
        for start, length in _BASE64_KEYS.items():
            letters = word[:length].replace("+", "").replace("/", "")
            is_base64 = (
                letters.isascii() and letters.isalnum() and word[length:] == "=" * (-length % 4)
            )
            if word.startswith(start) and len(word) >= length and is_base64:
                return a2b_base64(word)[-32:]
    return None


_PARSERS = {
    "switch": _switch,
    "size": parse_size,
    "path": _path,
    "paths": _paths,
    "url": _url,
    "key file": _key_path,
    "keys": _public_keys,
    "level": _log_level,
}
