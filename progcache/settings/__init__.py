"""Resolves the settings from arguments, variables and config.toml, and hands them to children.

`progcache run` imports this package before it starts a program. To keep that start quick, it
imports neither `re`, `typing` nor `collections` unless there is a file to read.
"""

import sys
from binascii import crc32

from progcache.errors import BadType, BadValue
from progcache.settings import parsers
from progcache.settings.parsers import PathLike, absolute
from progcache.settings.table import TABLE, Setting, Settings, nearest_key
from progcache.unpatched import current_variables, os, programs_variables, remember_variables

__all__ = ["TABLE", "Settings"]

# What a parent process has found in the files, so that its children need not read them. It holds
# the parent's PROGCACHE_CONFIG, a tab, and the files' lines as JSON.
_HANDED_DOWN = "_PROGCACHE_FILES"
_WARNED = "_PROGCACHE_WARNED"  # lists the warnings already given, so that no child repeats them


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
    """Takes each setting from its argument, its variable, the user's file or the site's file.

    With `for_builds`, a mistake in a file turns the cache off, because the user may have meant to
    restrict it. And if the cache is off, nothing raises, so PROGCACHE_DISABLE always works.
    """
    values: dict[str, object] = {}
    if directory is not None:
        values["directory"] = absolute(directory, "directory")
    if max_size is not None:
        values["max_size"] = parsers.parse_size(max_size, "max_size")
    for name, switch in (("readonly", readonly), ("strict", strict)):
        if not isinstance(switch, int | None):
            raise BadType(name, "True, False or None", switch)
        if switch is not None:
            values[name] = bool(switch)
    if bundles is not None:
        paths = bundles if isinstance(bundles, list | tuple) else [bundles]
        values["bundles"] = tuple(absolute(path, "a bundle") for path in paths)
    if remote is not None:
        values["remote"] = parsers.parse_url(remote, "remote")

    remember_variables()
    chosen = load_valid(**values)
    if for_builds and chosen.disabled:
        return chosen
    if chosen.bad_variables:
        raise BadValue(chosen.bad_variables[0])
    if chosen.mistakes and (chosen.strict or not for_builds):
        raise BadValue(chosen.mistakes[0])
    if chosen.mistakes:
        chosen.disabled = True
        chosen.warnings += [f"{each}; carrying on without the cache" for each in chosen.mistakes]
    return chosen


def load_valid(**arguments: object) -> Settings:
    """Leaves out each bad value, and notes it in `bad_variables` or `mistakes`."""
    chosen, variables = Settings(**arguments), programs_variables()
    for setting in TABLE:
        if setting.field not in arguments:
            _resolve(setting, variables.get(setting.variable), chosen)
        if setting.field == "config_file":  # it is first in the table
            _find_files(chosen)
    # A key in a pipe can be read only once, and that is left to the signing.
    if chosen.signing_key and chosen.trusted_keys is None and os.path.isfile(chosen.signing_key):
        _trust_only_own_key(chosen, chosen.signing_key)
    return chosen


def _resolve(setting: Setting, text: str | None, chosen: Settings) -> None:
    line = chosen.in_files.get(setting.field)
    if text is not None and (parsers.unquoted(text) or setting.may_be_empty):
        origin, problems = setting.variable, chosen.bad_variables
        given: tuple[object, str, str] = text.strip(), origin, ""
    elif line:
        origin, problems = line.origin, chosen.mistakes
        given = line.value, f"{origin}: {setting.key}", os.path.dirname(line.file)
    else:
        return
    try:
        value, what, folder = given
        if folder and setting.has_paths:
            value = _expanded(value, what)
        setattr(chosen, setting.field, setting.parse(value, what, folder))
        chosen.origins[setting.field] = origin
    except BadValue as error:
        problems.append(str(error))


def _expanded(value: object, what: str) -> object:
    """A URL stays as it is, since its password may hold a $."""
    if isinstance(value, list):
        return [_expanded(each, what) for each in value]
    is_path = isinstance(value, str) and "$" in value and "://" not in value
    return parsers.with_variables(str(value), what) if is_path else value


def _trust_only_own_key(chosen: Settings, path: str) -> None:
    """A stranger's binary could read the private key, since a CPU device runs it as plain code."""
    try:
        from progcache.settings.private_keys import private_key

        chosen.trusted_keys = (private_key(path).public_key().public_bytes_raw(),)
    except BadValue:  # there is no key to protect; an upload or an export reports this
        return
    except ImportError:  # a broken cryptography must fail no build
        chosen.trusted_keys = ()
    chosen.origins["trusted_keys"] = "the signing key"


def _find_files(chosen: Settings) -> None:
    config, is_handed_down, lines = os.environ.get(_HANDED_DOWN, "").rpartition("\t")
    if is_handed_down and config == (chosen.config_file or ""):
        paths = []
    else:
        lines = ""
        paths = [p for p in places(chosen) if p == chosen.config_file or os.path.lexists(p)]
    if paths or lines:
        from progcache.settings import files

        if lines:
            files.take_over(lines, chosen)
        else:
            files.read_all(paths, chosen)


def places(chosen: Settings) -> list[str]:
    """Where config.toml may be. The user's comes first, and wins.

    No place depends on the working directory, or a checkout could name a store and so run its code.
    """
    if sys.platform == "linux":  # platformdirs has the same folders, and would slow every hit
        own = os.getenv("XDG_CONFIG_HOME", "").strip()
        sites = filter(os.path.isabs, os.getenv("XDG_CONFIG_DIRS", "").strip().split(":"))
        bases = [own if os.path.isabs(own) else os.path.expanduser("~/.config")]
        folders = [os.path.join(base, "progcache") for base in bases + ([*sites] or ["/etc/xdg"])]
    else:
        import platformdirs

        folders = [platformdirs.user_config_dir("progcache", appauthor=False)]
        if os.name != "nt":  # on Windows, any user may create the site's folder
            folders += platformdirs.site_config_dir("progcache", multipath=True).split(os.pathsep)
    paths = [os.path.join(folder, "config.toml") for folder in folders]
    return list(dict.fromkeys(filter(os.path.isabs, [chosen.config_file or paths[0], *paths[1:]])))


def for_child(chosen: Settings, inherited: dict[str, str]) -> dict[str, str]:
    """The variables that give a child these settings, in whatever folder it runs.

    A file's values do not become PROGCACHE_ variables, so a program may still name another file.
    `inherited` are the variables that the child gets anyway.
    """
    lines = ""
    if chosen.in_files:
        from progcache.settings import files

        lines = files.hand_down(chosen)
    variables = {_HANDED_DOWN: f"{chosen.config_file or ''}\t{lines}"}
    for setting in TABLE:
        field = setting.field
        is_set = field in chosen.in_files or getattr(chosen, field) != getattr(Settings, field)
        is_inherited = setting.variable in inherited and not setting.has_paths
        if is_set and not is_inherited and not chosen.is_from_file(field):
            variables[setting.variable] = setting.as_variable(chosen)
    return variables


def new_warnings(chosen: Settings | None = None) -> list[str]:
    """Warnings about the files, and about variables that are no setting. Each comes only once."""
    known = [setting.variable for setting in TABLE]
    warned = os.getenv(_WARNED, "").split("=")
    of_files = chosen.warnings if chosen else ()
    new = {mark: text for text in of_files if (mark := _mark_of(text)) not in warned}
    for name in current_variables():
        is_ours = name[:9].upper() == "PROGCACHE" and not name.startswith("PROGCACHE_TEST_")
        if is_ours and name not in known and name not in warned:
            nearest = nearest_key(name[9:].lower().lstrip("_")).upper()
            new[name] = f"{name} is not a setting; the nearest is PROGCACHE_{nearest}"
    if new:
        os.environ[_WARNED] = "=".join([*warned, *new])
    return list(new.values())


def _mark_of(warning: str) -> str:
    return str(crc32(ascii(warning).encode()))
