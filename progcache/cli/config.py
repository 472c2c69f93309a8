"""`config`: each setting, its value, and where that comes from."""

from __future__ import annotations

import os
from argparse import Namespace

from progcache import settings
from progcache.cli import output
from progcache.cli.terminal import BAD_USAGE, OK, say
from progcache.settings.parsers import without_secrets
from progcache.settings.table import Plain, Setting, Settings
from progcache.store.location import default_directory


def config(arguments: Namespace) -> int:
    chosen = settings.load_valid()
    problems = chosen.bad_variables + chosen.mistakes
    rows = [
        (setting, _shown(setting, chosen), chosen.origins.get(setting.field, "default"))
        for setting in settings.TABLE
    ]
    files = {path: os.path.lexists(path) for path in settings.places(chosen)}
    if arguments.json:
        output.as_json(
            {
                "settings": [
                    {"name": each.key, "variable": each.variable, "value": value, "origin": origin}
                    for each, value, origin in rows
                ],
                "files": [{"path": path, "exists": exists} for path, exists in files.items()],
                "mistakes": problems,
            }
        )
    else:
        in_words = ((each.key, _in_words(each, value), origin) for each, value, origin in rows)
        output.table(("Setting", "Value", "From"), in_words)
        output.line()
        for path, exists in files.items():
            output.line(f"File: {path}" if exists else f"File: {path} (not there)")
    for problem in problems:
        say(problem)
    if problems:
        say("until that is fixed, nothing is cached")
    return BAD_USAGE if problems else OK


def _shown(setting: Setting, chosen: Settings) -> Plain:
    value = setting.plain(chosen)
    if setting.kind == "url" and value:
        return without_secrets(str(value))
    defaults = {
        "directory": default_directory(),
        "log_level": "info" if chosen.log_file else "warning",
    }
    return defaults.get(setting.field) if value is None else value


def _in_words(setting: Setting, value: Plain) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return output.size(value)
    if value == [] and setting.kind == "keys":
        return "(nobody)"
    text = ", ".join(value) if isinstance(value, list) else value
    return text or "-"
