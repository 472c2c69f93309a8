"""The log: the `progcache` logger, and the file in PROGCACHE_LOG_FILE."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING

from progcache.settings import Settings
from progcache.system.descriptors import is_standard_stream
from progcache.system.files import append_line
from progcache.unpatched import os, time
from progcache.values.text import printable

if TYPE_CHECKING:
    from logging import Logger

DEBUG, INFO, WARNING = 10, 20, 30  # logging's levels
_NAMES = {DEBUG: "debug", INFO: "info", WARNING: "warning"}
_LEVELS = {"DEBUG": DEBUG, "INFO": INFO, "WARN": WARNING, "WARNING": WARNING}
_STANDARD_ERROR = 2
# Opening these again fails for a socket, and for a file it would give a second position.
_STREAMS = {"/dev/stdout": 1, "/dev/stderr": _STANDARD_ERROR}
# Every record has all of these, so that a format string can rely on them.
FIELDS = ("status", "program", "reason", "key", "seconds", "hit_from", "where", "test")


class Log:
    def __init__(self, chosen: Settings | None = None, owner: int = 0) -> None:
        """`owner` is the process id of the program that builds, if that is not this process."""
        self._chosen = chosen = chosen or Settings()
        self._owner, self._has_failed = owner, False
        unset = INFO if chosen.log_file else WARNING
        self._level = _LEVELS.get(chosen.log_level, WARNING + 1) if chosen.log_level else unset
        if chosen.log_level:
            self._set_up(chosen.log_level)

    def takes(self, level: int) -> bool:
        return self._goes_to_file(level) or self._shows(level)

    def write(
        self, level: int, text: str, error: Exception | None = None, **fields: object
    ) -> None:
        """`fields` are some of FIELDS. `error` adds its traceback."""
        if self._goes_to_file(level):
            self._to_file(level, printable(text))
        if self._shows(level):
            self._show(level, printable(text), error, fields)

    def _goes_to_file(self, level: int) -> bool:
        return self._chosen.log_file is not None and level >= self._level

    def _to_file(self, level: int, text: str) -> None:
        moment = time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(time.time()))
        process = self._owner or os.getpid()
        line, path = f"{moment} [{process}] {_NAMES[level]}: {text}\n", self._chosen.log_file or ""
        try:
            if path in _STREAMS:
                self._print(_STREAMS[path], line)
            else:
                append_line(path, line.encode())
        except OSError as error:
            if not self._has_failed and self._shows(WARNING):
                words = f"cannot write to PROGCACHE_LOG_FILE, {path}: {error.strerror}"
                self._show(WARNING, printable(words), None, {})
            self._has_failed = True

    # The layer's helper replaces the next four methods: it has neither streams nor a logger.

    def _print(self, descriptor: int, line: str) -> None:
        if is_standard_stream(descriptor):
            os.write(descriptor, line.encode())

    def _set_up(self, level: str) -> None:
        import logging

        self._logger.setLevel(level)
        if not self._logger.hasHandlers() and not self._chosen.log_file:
            self._logger.addHandler(handler := logging.StreamHandler())
            handler.addFilter(lambda _: is_standard_stream(_STANDARD_ERROR))

    def _shows(self, level: int) -> bool:
        return self._logger.isEnabledFor(level)

    def _show(
        self, level: int, text: str, error: Exception | None, fields: dict[str, object]
    ) -> None:
        """Uses `logging`, because a Python warning would fail the build under `-W error`."""
        if not self._logger.hasHandlers() and not is_standard_stream(_STANDARD_ERROR):
            return
        log = partial(self._logger.log, level, "progcache: %s", text, exc_info=error)
        try:
            log(extra=dict.fromkeys(FIELDS) | fields)
        except KeyError:  # the application's record factory has taken one of the names
            log()

    @cached_property
    def _logger(self) -> Logger:
        import logging

        return logging.getLogger("progcache")
