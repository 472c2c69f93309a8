"""Making, setting aside and removing a store's database. The caller holds the write lock.

The folder may be a project's, with files of its own. The marker shows that we made the
database, even when damage has left no sign of that in it.
"""

from __future__ import annotations

import errno
import os
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress

from progcache.model import reasons, system
from progcache.model.environment import content_of
from progcache.model.errors import Fault
from progcache.store import eviction, files, format_1
from progcache.store.files import DAMAGED, DATABASE, MARKER, MARKER_TEXT, SIDE_FILES

_DRAFT = r"progcache-[0-9a-f]{16}\.sqlite"
_NO_SYNC = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"


def is_marked(directory: str) -> bool:
    return content_of(os.path.join(directory, MARKER), len(MARKER_TEXT)) == MARKER_TEXT


def mark(directory: str) -> None:
    if not files.size_on_disk(directory, (MARKER,)):
        with suppress(OSError), open(path := os.path.join(directory, MARKER), "r+b") as file:
            file.write(MARKER_TEXT)
            if not system.WINDOWS:  # after `sudo`, the store's owner must still be able to lock it
                os.chown(path, os.stat(os.path.join(directory, DATABASE)).st_uid, -1)


def may_move_database(directory: str) -> bool:
    """Whether it is ours, or the folder at least holds nothing of anyone else's."""
    known = {DATABASE, *SIDE_FILES, *format_1.FILES}
    return is_marked(directory) or all(
        name in known or name.startswith("progcache-") for name in os.listdir(directory)
    )


def not_ours(path: str) -> Fault:
    advice = "move it away, or set PROGCACHE_DIR to another folder"
    return Fault(reasons.STORE_UNUSABLE, f"{path} is not a file of progcache's; {advice}")


def create(directory: str) -> None:
    """Whole, under another name, so that no one ever opens half a store."""
    for path in (os.path.join(directory, name) for name in SIDE_FILES):
        if os.path.lexists(path) and not may_move_database(directory):
            raise not_ours(path)
    script = f"PRAGMA auto_vacuum = FULL; {_NO_SYNC}\n{files.snapshot()}"
    with _draft_in(directory) as path:
        _write_draft(path, lambda draft: draft.executescript(script))
        _put_in_place(path)


def set_aside(directory: str, is_ours: bool) -> str:
    """Returns its new name. Others keep the old file open until they see that it has moved.

    A file that may not be ours gets a name that we never remove.
    """
    name, path = f"{DATABASE}.{os.urandom(4).hex()}", os.path.join(directory, DATABASE)
    if is_ours or is_marked(directory):
        files.remove_if_stamped(directory, DAMAGED)
        name = name if os.path.lexists(os.path.join(directory, DAMAGED)) else DAMAGED
    try:
        system.patiently(os.replace, path, os.path.join(directory, name))
    except PermissionError:
        if not system.WINDOWS:
            raise
        advice = "it can be set aside once no other program has it open"
        raise Fault(reasons.STORE_UNUSABLE, f"{path} is damaged; {advice}") from None
    remove(directory, *SIDE_FILES)
    files.remove_if_stamped(directory, files.JOURNAL, files.OLD_JOURNAL)
    if name == DAMAGED:
        with suppress(OSError), open(os.path.join(directory, DAMAGED), "ab") as file:
            file.write(files.STAMP)
    return name


def copy_without(old: sqlite3.Connection, keys: Collection[str]) -> sqlite3.Connection:
    """A database in memory, with all but these entries."""
    copy = sqlite3.connect(":memory:", isolation_level=None)
    copy.executescript("PRAGMA auto_vacuum = FULL; BEGIN")
    schema = "SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY type DESC"
    for kind, name, sql in old.execute(schema).fetchall():
        copy.execute(sql)
        if kind == "table":
            rows = old.execute(f'SELECT * FROM "{name}"')
            places = ", ".join("?" * len(rows.description))
            kept = (row for row in rows if row[0] not in keys)  # an entry's rows begin with its key
            copy.executemany(f'INSERT INTO "{name}" VALUES ({places})', kept)
    eviction.remove(copy, list(keys), reasons.PURGED)
    copy.commit()
    return copy


def replace_with(directory: str, copy: sqlite3.Connection) -> None:
    """If the disk has no room for both, the old database goes first."""

    def fill(draft: sqlite3.Connection) -> None:
        draft.executescript(_NO_SYNC)
        copy.backup(draft)

    with _draft_in(directory) as path:
        try:
            _write_draft(path, fill)
        except files.ERRORS:
            if not is_full(directory):
                raise
            _remove_database(directory)
            _write_draft(path, fill)
        with open(path, "r+b") as file:
            os.fsync(file.fileno())
        _remove_database(directory)
        _put_in_place(path)


def is_full(directory: str) -> bool:
    """Asked by writing, since a quota does not show in the disk's free space."""
    from tempfile import TemporaryFile

    try:
        with TemporaryFile(prefix="progcache-", dir=directory) as file:
            file.write(os.urandom(1 << 17))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False


def remove(directory: str, *names: str) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(directory, name))


def _remove_drafts(directory: str) -> None:
    """Those of processes that were killed."""
    for name in filter(re.compile(_DRAFT).fullmatch, os.listdir(directory)):
        start = content_of(os.path.join(directory, name), 1 << 16)
        if not start or b"CREATE TABLE progcache_version" in start:
            remove(directory, name)


@contextmanager
def _draft_in(directory: str) -> Iterator[str]:
    _remove_drafts(directory)
    name = f"progcache-{os.urandom(8).hex()}.sqlite"
    try:
        yield os.path.join(directory, name)
    finally:
        remove(directory, name)


def _write_draft(path: str, fill: Callable[[sqlite3.Connection], object]) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600))
    with closing(files.connect(path, "mode=rw")) as draft:
        fill(draft)
        draft.execute("PRAGMA journal_mode = WAL").fetchall()


def _put_in_place(draft: str) -> None:
    directory = os.path.dirname(draft)
    remove(directory, *SIDE_FILES)  # a deleted store's log must not pass for the new one's
    system.patiently(os.replace, draft, os.path.join(directory, DATABASE))


def _remove_database(directory: str) -> None:
    """A running program may have the files open, so only emptying them gives their space back."""
    for path in (os.path.join(directory, name) for name in (DATABASE, DATABASE + "-wal")):
        with suppress(FileNotFoundError):
            if system.WINDOWS:
                os.unlink(path)
                continue
            with open(path, "r+b") as file:
                os.unlink(path)
                if not os.fstat(file.fileno()).st_nlink:  # or else a backup links to it
                    file.truncate()
