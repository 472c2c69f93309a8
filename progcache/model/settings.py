"""The PROGCACHE_* settings, read as people type them."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from progcache.model import limits, trust
from progcache.model.errors import BadType, BadValue

PathLike = str | os.PathLike[str]
T = TypeVar("T")

REPORT_VARIABLE = "_PROGCACHE_REPORT"  # the file in which processes tell `run` what they built
KINDS_OF_REMOTE = "a folder, or a URL with file://, http://, https://, s3:// or postgresql://"

_QUANTITY = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*([a-z]*)"
_FILE_PARAMETER = r"([?&](?:passfile|ssl(?:rootcert|cert|key|crl|crldir))=)(?!system(?:&|$))([^&]+)"
_PEM_FRAME = ("-----BEGIN PUBLIC KEY-----", "-----END PUBLIC KEY-----")
_YES_NO = dict.fromkeys(("1", "yes", "y", "true", "on"), True) | dict.fromkeys(
    ("0", "no", "n", "false", "off"), False
)
_LOG_LEVELS = ("debug", "info", "warning", "warn", "error", "critical")
_SECONDS = {
    "s sec secs second seconds": 1,
    "m min mins minute minutes": 60,
    "h hr hrs hour hours": 3600,
    "d day days": 86400,
    "w week weeks": 7 * 86400,
    "y year years": 365 * 86400,
}


class Settings(NamedTuple):
    directory: str | None = None  # None: the user's cache directory
    max_size: int = limits.STORE_BYTES
    disabled: bool = False
    readonly: bool = False
    strict: bool = False
    background: bool = True
    bundles: tuple[str, ...] = ()
    remote: str | None = None  # a URL, or a folder's absolute path
    log_level: str | None = None
    signing_key: str | None = None  # a file
    trusted_keys: trust.Trusted = None

    def __repr__(self) -> str:
        return f"Settings(directory={self.directory!r}, ...)"  # the URL may hold a password


def load(
    directory: PathLike | None = None,
    *,
    max_size: int | str | None = None,
    readonly: bool | None = None,
    strict: bool | None = None,
    bundles: PathLike | Sequence[PathLike] | None = None,
    remote: PathLike | None = None,
    for_builds: bool = False,
) -> Settings:
    """Each argument that is None comes from the environment, else from its default.

    For builds, PROGCACHE_DISABLE is the way out of any trouble, a bad setting included.
    """
    disabled = _switch(_text("PROGCACHE_DISABLE") or "no", "PROGCACHE_DISABLE")

    def setting(name: str, parse: Callable[[str, str], T], default: T) -> T:
        try:
            return parse(text, name) if (text := _text(name)) else default
        except BadValue:
            if disabled and for_builds:
                return default
            raise

    def switch(name: str, given: object) -> bool:
        if given is None:
            return setting(f"PROGCACHE_{name.upper()}", _switch, False)
        if not isinstance(given, int):
            raise BadType(name, "True, False or None", given)
        return bool(given)

    if directory is None:
        directory = _text("PROGCACHE_DIR") or None
    if max_size is None:
        max_size = setting("PROGCACHE_MAX_SIZE", parse_size, limits.STORE_BYTES)
    if bundles is None:
        bundles = _list("PROGCACHE_BUNDLES")
    elif not isinstance(bundles, list | tuple):
        bundles = [bundles]  # type: ignore[list-item]
    url = setting("PROGCACHE_REMOTE", _url, "") if remote is None else _url(remote, "remote")
    return Settings(
        directory=None if directory is None else absolute(directory, "directory"),
        max_size=parse_size(max_size, "max_size"),
        disabled=disabled,
        readonly=switch("readonly", readonly),
        strict=switch("strict", strict),
        background=setting("PROGCACHE_BACKGROUND", _switch, True),
        bundles=tuple(absolute(path, "a bundle") for path in bundles),
        remote=url or None,
        log_level=setting("PROGCACHE_LOG", _log_level, None),
        signing_key=setting("PROGCACHE_SIGNING_KEY", _key_path, None),
        trusted_keys=None if disabled and for_builds else trusted_keys(),
    )


def signing_key() -> str | None:
    """For those who have no Settings at hand."""
    text = _text("PROGCACHE_SIGNING_KEY")
    return absolute(text, "PROGCACHE_SIGNING_KEY") if text else None


def trusted_keys() -> trust.Trusted:
    """A variable that is set and empty, as a CI job's missing secret leaves it, trusts nobody."""
    name = "PROGCACHE_TRUSTED_KEYS"
    if name not in os.environ:
        return None
    return _public_keys(text, name) if (text := _text(name)) else ()


def trust_variables(trusted: trust.Trusted) -> dict[str, str]:
    """With which another process trusts the same keys."""
    written = os.pathsep.join(trust.PUBLIC_KEY_PREFIX + key.hex() for key in trusted or ())
    return {} if trusted is None else {"PROGCACHE_TRUSTED_KEYS": written or " "}  # Windows drops ""


def sharing_variables(chosen: Settings) -> dict[str, str]:
    """These settings as they still hold in another directory."""
    values = {"REMOTE": chosen.remote, "SIGNING_KEY": chosen.signing_key}
    given = {f"PROGCACHE_{name}": value for name, value in values.items() if value}
    return given | trust_variables(chosen.trusted_keys)


def as_list(paths: Sequence[str]) -> str:
    """For a variable that `_list` reads."""
    return os.pathsep.join(f'"{p}"' if os.name == "nt" and ";" in p else p for p in paths)


def key_file_text(path: str, what: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(limits.KEY_FILE_BYTES + 1)
    except OSError as error:
        raise BadValue(f"{what}: cannot read {path}: {error.strerror}") from None
    if len(data) > limits.KEY_FILE_BYTES:
        raise BadValue(f"{what}: {path} is too large for a file of keys")
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # as PowerShell writes
    return data.decode("utf-16" if wide else "utf-8-sig", "replace")


def absolute(path: object, what: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise BadType(what, "a path", path)
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise BadValue(f"{what} {text!r} is not a path")
    return os.path.abspath(os.path.expanduser(text))


def parse_size(value: object, what: str) -> int:
    """Bytes. kB, MB, GB and TB are powers of 1000; KiB and the like, and bare K, M, G, of 1024."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise BadType(what, "a number of bytes or a text such as '500MB'", value)
    size = 0.0
    if not isinstance(value, str):
        size = value
    elif match := re.fullmatch(_QUANTITY, value.strip().lower()):
        number, unit = float(match[1]), match[2]
        if unit in ("", "b", "byte", "bytes"):
            size = number
        elif unit[0] in "kmgt" and unit[1:] in ("", "b", "i", "ib"):
            size = number * (1000 if unit[1:] == "b" else 1024) ** ("kmgt".index(unit[0]) + 1)
    if not 1 <= size < 1 << 62:
        raise BadValue(
            f"{what}={value!r} is not a size from 1 byte to 4 EiB; use for example 500MB or 2GiB"
        )
    return int(size)


def parse_duration(value: object, what: str) -> float:
    """Seconds, from a number, a timedelta or a text with a unit."""
    from datetime import timedelta

    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise BadType(what, "seconds, a timedelta or a text such as '30d'", value)
    if not isinstance(value, str):
        if value >= 0:
            return float(value)
    elif re.fullmatch(r"[\d.\s]+M\s*", value):
        raise BadValue(f"{what}={value!r} may mean minutes or months; use min or d")
    elif match := re.fullmatch(_QUANTITY, value.strip().lower()):
        for spellings, seconds in _SECONDS.items():
            if match[2] in spellings.split():
                return float(match[1]) * seconds
        if not match[2] and not float(match[1]):
            return 0.0
    raise BadValue(f"{what}={value!r} is not a duration; use for example 30d, 12h, 15min or 90s")


def _text(name: str) -> str:
    text = os.environ.get(name, "").strip()
    return text.replace('"', "") if os.name == "nt" else text  # `set` keeps them; no path has one


def _list(name: str) -> list[str]:
    """Of paths. On Windows one that holds a ";" stands in quotes, as in PATH."""
    if os.name == "nt":
        paths = re.findall(r'(?:"[^"]*"|[^;])+', os.environ.get(name, "").strip())
        if len(paths) > 1 or os.path.exists(_text(name)):  # or else the quotes are around the list
            return [path.replace('"', "") for path in paths]
    return [path for path in _text(name).split(os.pathsep) if path]


def _switch(text: str, what: str) -> bool:
    if text.lower() not in _YES_NO:
        raise BadValue(f"{what}={text!r} is neither yes nor no; use 1 or 0")
    return _YES_NO[text.lower()]


def _url(given: object, what: str) -> str:
    if isinstance(given, os.PathLike):
        return absolute(given, what)
    if not isinstance(given, str):
        raise BadType(what, "a URL as text, or a path", given)
    url = given.strip()
    if re.match(r"(?i)postgres(ql)?(\+psycopg)?://", url):
        return re.sub(_FILE_PARAMETER, _anchored, url)
    if not url or re.match(r"(?i)(https?|s3)://", url):
        return url
    if match := re.match(r"(?is)file://(?:localhost)?(?:/(?=[a-z]:)|(?=/))(.*)", url):
        from urllib.parse import unquote

        return absolute(unquote(match[1], errors="surrogateescape"), what)
    # A mistyped URL must not become a folder, least of all one that is named after a password.
    if re.search(r"(?i)://|^[^/\\]{2,}:|password=|^(https?|s3|postgres(ql)?)//", url):
        raise BadValue(f"{what} must be {KINDS_OF_REMOTE}")
    return absolute(url, what)


def _key_path(text: str, what: str) -> str:
    # How the base64 of every such key begins, from OpenSSL and from OpenSSH.
    if any(sign in text for sign in ("PRIVATE KEY", "MC4CAQAwBQYDK2Vw", "b3BlbnNzaC1rZXktdjE")):
        raise BadValue(f"{what} holds a private key itself, where a file's name belongs")
    return absolute(text, what)


def _public_keys(text: str, what: str) -> tuple[bytes, ...]:
    keys = []
    for item in filter(None, map(str.strip, text.split(os.pathsep))):
        if key := trust.public_key_in(item):
            keys.append(key)
            continue
        path = _key_path(item, what)
        for number, line in enumerate(key_file_text(path, what).splitlines(), 1):
            if key := trust.public_key_in(line := line.partition("#")[0].strip()):
                keys.append(key)
            elif line and line not in _PEM_FRAME:
                raise BadValue(
                    f"{what}: line {number} of {path} is not an Ed25519 public key; "
                    "`progcache keygen FILE` writes one to FILE.pub"
                )
    if not keys:
        raise BadValue(f"{what} names no public key")
    return tuple(keys)


def _anchored(parameter: re.Match[str]) -> str:
    """A relative path is the caller's, and the worker runs elsewhere."""
    from urllib.parse import quote, unquote

    return parameter[1] + quote(os.fsencode(os.path.abspath(unquote(parameter[2]))))


def _log_level(text: str, what: str) -> str:
    if text.lower() == "off":
        return "CRITICAL"
    if text.lower() not in _LOG_LEVELS:
        raise BadValue(f"{what}={text!r} is not a level; use debug, info, warning, error or off")
    return text.upper()
