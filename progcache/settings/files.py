"""Reads config.toml, and passes its lines on to child processes."""

import json
import re
import sys
from typing import Any

from progcache import limits
from progcache.errors import BadValue
from progcache.settings.parsers import without_secrets
from progcache.settings.table import BY_FIELD, TABLE, Line, Plain, Setting, Settings, nearest_key
from progcache.unpatched import open, os

_BY_KEY = {setting.key: setting for setting in TABLE}
# To ignore a misspelling of one of these would let the cache do what the user has forbidden.
_RESTRICTIONS = ("disable", "exclude", "readonly", "remote_readonly", "trusted_keys")
_SWITCH = re.compile(r"(?im)^[ \t]*[\w-]+[ \t]*=[ \t]*(true|false)\b")
_POSITION = re.compile(r"(?s)(.*) \(at (?:line (\d+), column \d+|end of document)\)")
_BACKSLASHES = "put a path with backslashes in single quotes"


def read_all(paths: list[str], chosen: Settings) -> None:
    """Fills `chosen.in_files`, and notes what is wrong. An earlier file wins."""
    for path in paths:
        try:
            chosen.in_files = _lines_of(path, chosen) | chosen.in_files
        except BadValue as error:
            chosen.mistakes.append(str(error))


def hand_down(chosen: Settings) -> str:
    """Leaves out a URL with a password, since many programs print or log their environment."""
    rows = {}
    for field, line in chosen.in_files.items():
        settled = chosen.is_from_file(field) and BY_FIELD[field].plain(chosen)
        value = settled or line.value
        if settled and BY_FIELD[field].has_paths:
            value = _literal(settled)
        is_secret = field == "remote" and without_secrets(str(value)) != value
        rows[field] = None if is_secret else value, line.file, line.number
    return json.dumps(rows)


def _literal(value: Plain) -> Plain:
    """A path that the child will not expand a second time."""
    if isinstance(value, list):
        return [each.replace("$", "$$") for each in value]
    return value.replace("$", "$$") if isinstance(value, str) and "://" not in value else value


def take_over(handed_down: str, chosen: Settings) -> None:
    for field, (value, file, number) in json.loads(handed_down).items():
        if value is None:
            read_all([file], again := Settings())
            chosen.in_files |= {name: e for name, e in again.in_files.items() if name == field}
            chosen.mistakes += again.mistakes
        else:
            chosen.in_files[field] = Line(value, file, number)


def _lines_of(path: str, chosen: Settings) -> dict[str, Line]:
    text = _text_of(path)
    lines: dict[str, Line] = {}
    numbers = _line_numbers(text)
    for written, value in _parsed(text, path).items():
        line = Line(value, path, numbers.get(written, 1))
        setting = _BY_KEY.get(key := _key_for(written))
        if isinstance(value, dict):
            problem = f"{written} is a section; write the settings without one, a line for each"
        elif setting is None:
            from difflib import get_close_matches

            problem = f"{written} is not a setting; the nearest is {nearest_key(key)}"
            if not set(get_close_matches(key, _BY_KEY, 1, 0.5)).intersection(_RESTRICTIONS):
                chosen.warnings.append(f"{line.origin}: {problem}")
                continue
        elif setting.field in lines:
            problem = f"{setting.key} is set in line {lines[setting.field].number} too"
        elif not (problem := _what_is_wrong(setting, value)):
            if value != "" or setting.may_be_empty:
                line.value = _as_paths(value) if setting.has_paths else value
                lines[setting.field] = line
            continue
        chosen.mistakes.append(f"{line.origin}: {problem}")
    return lines


def _key_for(written: str) -> str:
    return written.lower().replace("-", "_").removeprefix("progcache_")


def _as_paths(value: str | list[str]) -> str | list[str]:
    """A path is the file's bytes, whatever the locale of the process that reads it."""
    if isinstance(value, list):
        return [os.fsdecode(each.encode()) for each in value]
    return os.fsdecode(value.encode())


def _what_is_wrong(setting: Setting, value: object) -> str:
    if setting.field == "config_file":
        return f"a file cannot name another; use the variable {setting.variable}"
    if setting.kind in ("switch", "size") and isinstance(value, int | float):
        return ""
    texts = value if setting.is_list and isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in texts):
        if setting.kind == "switch":
            return f"{setting.key} must be true or false"
        or_list = ", or a list of such" if setting.is_list else ""
        return f"{setting.key} must be text in quotes{or_list}"
    # TOML reads "C:\temp\new" as text with a tab and a line feed in it.
    if setting.kind != "keys" and any(re.search(r"[\0-\x1f]", str(e).strip()) for e in texts):
        return f"{setting.key} holds a control character; {_BACKSLASHES}"
    return ""


def _text_of(path: str) -> str:
    # Opening a named pipe would wait for its writer.
    if os.path.exists(path) and not os.path.isfile(path) and path != os.path.abspath(os.devnull):
        raise BadValue(f"{path} is not a regular file")
    try:
        with open(path, "rb") as file:
            data = file.read(limits.CONFIG_BYTES + 1)
        if len(data) > limits.CONFIG_BYTES:
            raise BadValue(f"{path} is larger than {limits.CONFIG_BYTES >> 10} KiB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise BadValue(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise BadValue(
            f"{path}, line {number}: this is not UTF-8; save the file as UTF-8"
        ) from None


def _parsed(text: str, path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    lines = text.split("\n")
    for number, line in enumerate(lines, 1):  # a dotted key takes the reader quadratic time
        if line.count(".") > limits.CONFIG_DOTS:
            raise BadValue(f"{path}, line {number}: a line may have {limits.CONFIG_DOTS} dots")
    try:
        text = _SWITCH.sub(lambda line: line[0].replace(line[1], line[1].lower()), text)
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        found = _POSITION.fullmatch(str(error))
        cause = found[1] if found else "a value is too long or nested too deeply"
        number = int(found[2]) if found and found[2] else text.rstrip().count("\n") + 1
        advice = _how_to_write(lines[number - 1])
        raise BadValue(f"{path}, line {number}: {cause[0].lower()}{cause[1:]}; {advice}") from None


def _how_to_write(line: str) -> str:
    """Advice for a line that is not TOML. It repeats no text value, which may hold a password."""
    key, _, value = (part.strip() for part in line.partition("#")[0].partition("="))
    setting = _BY_KEY.get(_key_for(key))
    if re.search(r"[\u2018-\u201f]", line):
        return 'write straight quotes (") in place of the curly ones'
    if blank := re.search(r"[^\S \t\r]", line):
        import unicodedata  # only here, since every start with a config.toml imports this file

        return f"write a plain space in place of the {unicodedata.name(blank[0], 'blank').lower()}"
    if "\\" in line:
        return _BACKSLASHES
    if setting and setting.kind == "switch":
        return f"write {setting.key} = true or {setting.key} = false"
    if setting and setting.kind == "size" and re.fullmatch(r"[\d.]+ ?\w+", value):
        return f'write {setting.key} = "{value}"'
    if setting and value[:1] not in "\"'[":
        return f"put the value of {setting.key} in quotes"
    return 'a line looks like max_size = "5GB" or exclude = ["ffmpeg"]'


def _line_numbers(text: str) -> dict[str, int]:
    """The first line that begins with each key. The TOML reader does not tell them."""
    numbers: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        key, *rest = re.split(r"[=.\]]", line, maxsplit=1)
        if rest:
            numbers.setdefault(key.strip("[ \t\"'"), number)
    return numbers
