"""The helper's log. It holds none of the program's files, so the layer prints the lines for it."""

from collections import deque
from contextlib import suppress

from progcache import limits
from progcache.core.log import WARNING, Log
from progcache.layer import messages
from progcache.layer.messages import Channel, numbers, sized
from progcache.settings import Settings
from progcache.system import report

_STANDARD_ERROR = 2


class ProgramsLog(Log):
    """A program may use its standard error for anything. So unless PROGCACHE_LOG asks for more, a
    warning goes to the report of `progcache run`, or else only to a terminal."""

    def __init__(self, chosen: Settings, program: int) -> None:
        super().__init__(chosen, program)
        self._orders: deque[bytes] = deque(maxlen=limits.UNPRINTED_LINES)
        self._is_asked_for = bool(chosen.log_level and not chosen.log_file)

    def complain(self, text: str) -> None:
        """Warns of a mistake in the settings. The user made it, and is told wherever possible."""
        before, self._is_asked_for = self._is_asked_for, not report.is_wanted()
        self.write(WARNING, text)
        self._is_asked_for = before

    @property
    def has_lines(self) -> bool:
        return bool(self._orders)

    def print_through(self, channel: Channel) -> None:
        with suppress(IndexError):
            while True:
                channel.order(messages.PRINT, self._orders.popleft())

    def _print(self, descriptor: int, line: str, only_to_terminal: bool = False) -> None:
        self._orders.append(numbers(descriptor, only_to_terminal) + sized(line.encode()))

    def _set_up(self, level: str) -> None:
        pass

    def _shows(self, level: int) -> bool:
        return level >= (max(self._level, WARNING) if self._chosen.log_file else self._level)

    def _show(self, level: int, text: str, *_: object) -> None:
        if report.is_wanted() and not self._is_asked_for:
            report.tell("", None, warning=text)
        else:
            self._print(_STANDARD_ERROR, f"progcache: {text}\n", not self._is_asked_for)
