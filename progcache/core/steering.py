"""What steers a driver from outside a build: its variables and its settings files."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import lru_cache, partial

from progcache import drivers
from progcache.core.driver_build import Loaded
from progcache.drivers.driver import Driver
from progcache.model import environment, reasons
from progcache.model.digest import digest
from progcache.model.environment import Snapshot, Start
from progcache.model.errors import Uncacheable

# By driver. It may have read the changed value, so changing that back settles nothing.
_unsettled: dict[Driver, str] = {}


class Steering:
    def __init__(
        self, driver: Driver, loaded: Loaded, at_start: Start, now: Callable[[], dict[str, str]]
    ) -> None:
        """`now` gives the program's variables, and the same object for as long as none changes."""
        self._driver, self._at_start, self._now = driver, at_start, now
        self._checked: object = None
        self._is_in_library = partial(_is_in_library, loaded.library)
        self.variables = driver.code_variables(at_start.variables, self._is_in_library)
        self.include_dirs = driver.include_dirs(at_start.variables)
        added = (self.variables.get(name, "") for name in driver.option_variables.split())
        self.extra_options = os.fsencode(" ".join(added).strip())
        self.files = self._settings_files(loaded)
        self._opaque = self._opaque_setting()
        if at_start.earlier and os.fsencode(loaded.library) in at_start.memory_map:
            self._compare(at_start.earlier)

    @property
    def loader_variables(self) -> dict[str, str]:
        return self._driver.loader_variables(self._at_start.variables | self._now())

    def check(self, directory: str) -> None:
        """Raises Uncacheable unless we know what steers a build in this working directory."""
        driver, name, variables = self._driver, self._driver.settings_file, self._now()
        settings = environment.settings_in(directory, (name,)) if name else {}
        if (variables, settings) != self._checked:
            self._compare(Snapshot(variables, settings))
            self._checked = variables, settings
        if driver in _unsettled:
            cause = f"{_unsettled[driver]} changed after the driver may have read it"
            raise Uncacheable(reasons.VARIABLE_UNSETTLED, cause)
        present = (p for p in driver.opaque_files if os.path.exists(os.path.join(directory, p)))
        if opaque := self._opaque or next(present, ""):
            raise Uncacheable(
                reasons.OPAQUE_SETTING, f"{opaque} may make the driver read other files"
            )

    def _compare(self, other: Snapshot) -> None:
        driver, name = self._driver, self._driver.settings_file
        variables = driver.code_variables(other.variables, self._is_in_library)
        if changed := variables.items() ^ self.variables.items():
            _unsettled[driver] = min(changed)[0]
        elif other.settings.get(name) != self._at_start.settings.get(name):
            _unsettled[driver] = f"{name} in the working directory"
        elif driver.include_dirs(other.variables) != self.include_dirs:
            _unsettled[driver] = "a variable that names a folder of the driver's"

    def _settings_files(self, loaded: Loaded) -> dict[str, bytes]:
        """By the name that each has among a key's ingredients. One as it is shipped has none."""
        driver, files = self._driver, {}
        if name := driver.settings_file:
            if name in self._at_start.settings:
                files[f"file {name} in the working directory"] = self._at_start.settings[name]
            beside = environment.content_of(os.path.join(os.path.dirname(loaded.library), name))
            harmless = tuple(map(str.encode, driver.harmless))
            if changed := [
                line
                for line in _settings_lines(beside)
                if not line.endswith(driver.default_settings) and not line.startswith(harmless)
            ]:
                files[f"file {name} beside the driver"] = b"\n".join(changed)
        return files

    def _opaque_setting(self) -> str:
        opaque = self._driver.opaque_variables.split()
        for name, value in self.variables.items():
            # Newer Intel drivers take each name with a prefix too.
            if name.endswith(tuple(opaque)) or (os.sep in value and not drivers.is_known(name)):
                return name
        for file, content in self.files.items():
            names = (*opaque, *self._driver.option_variables.split())
            lines = b" ".join(_settings_lines(content))
            if name := next((name for name in names if name.encode() in lines), ""):
                return f"{name} in the {file}"
        return ""

    @property
    def ingredients(self) -> dict[str, str]:
        return {name: digest(content)[:16] for name, content in self.files.items()}


@lru_cache(maxsize=1024)
def _is_in_library(path: str, name: str) -> bool:
    return os.fsencode(name) + b"\0" in environment.content_of(path)


def _settings_lines(content: bytes) -> list[bytes]:
    """Without blanks and comments."""
    lines = content.translate(None, b" \t").splitlines()
    return [line for line in lines if line and not line.startswith(b"#")]
