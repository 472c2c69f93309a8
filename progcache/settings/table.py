"""The one table of settings. The variables, the keys of config.toml and `--help` follow from it."""

from progcache import limits
from progcache.settings.parsers import PARSERS, PUBLIC_KEY_PREFIX, Trusted
from progcache.unpatched import os

Plain = str | int | list[str] | None  # a value as JSON and TOML can hold it


class Settings:
    """The value of each setting in `TABLE`. The class attributes are the defaults."""

    config_file: str | None = None  # None means the user's own
    directory: str | None = None  # None means the user's cache folder
    max_size: int = limits.STORE_BYTES
    disabled: bool = False
    exclude: tuple[str, ...] = ()
    other_drivers: tuple[str, ...] = ()  # names of platforms
    readonly: bool = False
    strict: bool = False
    background: bool = True
    bundles: tuple[str, ...] = ()
    remote: str | None = None  # a URL, or a folder's absolute path
    remote_readonly: bool = False
    signing_key: str | None = None  # the path of the private key's file
    trusted_keys: Trusted = None
    log_level: str | None = None
    log_file: str | None = None

    def __init__(self, **values: object) -> None:
        self.in_files: dict[str, Line] = {}  # by field, also where a variable has won
        self.origins: dict[str, str] = {}  # by field: the variable, or the file and line
        self.bad_variables: list[str] = []
        self.mistakes: list[str] = []  # in the files; each turns the cache off
        self.warnings: list[str] = []
        vars(self).update(values)

    def is_from_file(self, field: str) -> bool:
        return field in self.in_files and self.in_files[field].origin == self.origins.get(field)

    def named(self, field: str) -> str:
        """The setting as the user wrote it, for a message."""
        if self.is_from_file(field):
            return f"{BY_FIELD[field].key} ({self.origins[field]})"
        return BY_FIELD[field].variable

    @property
    def why_disabled(self) -> str:
        return self.mistakes[0] if self.mistakes else f"{self.named('disabled')} is set"


class Line:
    """A setting's value in a file, not yet parsed."""

    def __init__(self, value: Plain, file: str, number: int) -> None:
        self.value, self.file, self.number = value, file, number
        self.origin = f"{file}, line {number}"


class Setting:
    def __init__(self, key: str, field: str, kind: str, meaning: str) -> None:
        """`field` names the attribute of `Settings`, and `kind` names the parser in `PARSERS`."""
        self.key, self.field, self.kind, self.meaning = key, field, kind, meaning
        self.variable, self.parse = f"PROGCACHE_{key.upper()}", PARSERS[kind]
        self.is_list = kind in ("paths", "keys", "patterns")
        self.has_paths = kind not in ("switch", "size", "level", "patterns")
        # An empty value means "none" for these, and so hides a file's value. For the others it
        # counts as not given. A missing CI secret leaves the trusted keys empty: nobody is trusted.
        self.may_be_empty = self.is_list or kind in ("url", "file", "key file")

    def plain(self, chosen: Settings) -> Plain:
        """The value, in a form that gives the same setting in any folder."""
        value: Plain | tuple[object, ...] = getattr(chosen, self.field)
        if isinstance(value, tuple):
            return [PUBLIC_KEY_PREFIX + e.hex() if isinstance(e, bytes) else str(e) for e in value]
        if isinstance(value, str) and self.kind == "level":
            return "off" if value == "CRITICAL" else value.lower()
        return value

    def as_variable(self, chosen: Settings) -> str:
        return self.as_text(self.plain(chosen)) or " "  # Windows drops an empty variable

    def as_text(self, value: Plain) -> str:
        """A value of `plain`, as the variable takes it."""
        if not isinstance(value, list):
            return "" if value is None else str(value)
        if self.kind == "patterns":
            return ",".join(value)
        return os.pathsep.join(f'"{e}"' if os.name == "nt" and ";" in e else e for e in value)


TABLE = (
    Setting("config", "config_file", "path", "a file to read in place of the user's config.toml"),
    Setting("dir", "directory", "path", "the folder of the local store"),
    Setting("max_size", "max_size", "size", "the most disk space that the store may take"),
    Setting("disable", "disabled", "switch", "1 turns the cache off"),
    Setting("exclude", "exclude", "patterns", "programs not to cache, joined by commas"),
    Setting("other_drivers", "other_drivers", "patterns", "untested platforms to cache on"),
    Setting("readonly", "readonly", "switch", "1 uses the store and never writes to it"),
    Setting("strict", "strict", "switch", "1 makes a fault of the cache an error"),
    Setting("background", "background", "switch", "0 keeps builds from starting other processes"),
    Setting("bundles", "bundles", "paths", "bundle files to read, separated as in PATH"),
    Setting("remote", "remote", "url", "the shared store, as a folder or a URL"),
    Setting("remote_readonly", "remote_readonly", "switch", "1 never writes to the shared store"),
    Setting("signing_key", "signing_key", "key file", "the private key file that signs entries"),
    Setting("trusted_keys", "trusted_keys", "keys", "the public keys of trusted signers"),
    Setting("log", "log_level", "level", "debug, info, warning, error or off"),
    Setting("log_file", "log_file", "file", "a file to which every process adds its log"),
)
BY_FIELD = {setting.field: setting for setting in TABLE}


def nearest_key(key: str) -> str:
    """The setting that the user may have meant. A setting's name with a word added means that."""
    from difflib import get_close_matches

    keys = [setting.key for setting in TABLE]
    begun = [each for each in keys if key.startswith(f"{each}_")]
    return (get_close_matches(key, keys, 1, 0.8) or begun or get_close_matches(key, keys, 1, 0))[0]
