"""Permits, by which the layer counts a program's builds itself and needs no helper.

A program with a cache of its own compiles nothing, so its builds are only counted. Its helper then
leaves a permit in the store, with the lines to add to the journal. c/helper/permit.c reads it in
the next run. The permit goes when the program builds from source again.

While the log is on, the permit leaves no room in the journal. The layer then waits for the helper
at each build, and so can print its line.
"""

import os
import time
from contextlib import suppress

from progcache import limits, settings
from progcache.layer.call import Call
from progcache.layer.messages import numbers, sized, text
from progcache.store.journal import STAMP, journal_line
from progcache.store.read import Reader
from progcache.system.files import Draft, remove_if_possible
from progcache.values import reasons


class Permits:
    def __init__(self, reader: Reader, is_logged: bool) -> None:
        self._is_logged = is_logged
        self._reader, self._settings_time = reader, time.time()
        self._given: set[str] = set()
        self._withdrawn: set[str] = set()

    def give(self, call: Call) -> None:
        path, chosen = call.permit_path, self._reader.settings
        if path in self._given or path in self._withdrawn or not self._may_write(path):
            return
        if call.is_of_pyopencl:  # its permit would count every package's builds for this one
            return
        self._given.add(path)
        content = sized(call.permit_holder) + sized(STAMP)
        content += numbers(0 if self._is_logged else limits.Budget(chosen.max_size).journal)
        for reason in (reasons.OWN_BINARY, reasons.PASS_THROUGH):
            content += sized(journal_line("bypass", reason.name, module=call.request.shown_module))
        content += b"".join(text(os.fsencode(config)) for config in settings.places(chosen))
        with suppress(OSError), Draft(path) as draft:
            draft.write(content)
            os.chmod(draft.path, 0o600)
            # The layer ignores a permit that is not newer than every config.toml.
            os.utime(draft.path, (self._settings_time, self._settings_time))
            draft.put_in_place()

    def withdraw(self, call: Call) -> None:
        if (path := call.permit_path) not in self._withdrawn and not self._is_logged:
            self._withdrawn.add(path)
            if os.path.exists(path) and self._may_write(path):
                remove_if_possible(path)

    def _may_write(self, path: str) -> bool:
        reader = self._reader
        is_in_the_store = os.path.dirname(os.path.normpath(path)) == reader.directory
        return is_in_the_store and not (reader.readonly or reader.settings.disabled)
