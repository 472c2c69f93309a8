"""Diagnosing errors of the store's database, setting a damaged one aside, and creating a new one.

A database is set aside only when it is proven to be damaged. A full disk or a lock is no proof.
"""

from __future__ import annotations

import errno
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from progcache.store import eviction, old_formats
from progcache.store.connection import connect
from progcache.store.files import (
    DAMAGED,
    MARKER,
    is_marked,
    may_move_database,
    not_ours,
    remove_files,
    remove_if_stamped,
    snapshot,
)
from progcache.store.journal import JOURNAL, OLD_JOURNAL, STAMP
from progcache.store.read import (
    DATABASE,
    ERRORS,
    FORMAT,
    SIDE_FILES,
    Reader,
    formats_of,
    is_busy,
    is_not_damage,
    may_be_lack_of_space,
    sqlite_says,
)
from progcache.system.files import (
    WINDOWS,
    Draft,
    content_of,
    own_temporary_folder,
    remove_if_possible,
    replace,
)
from progcache.system.locks import FileLock
from progcache.unpatched import copy_of, open, os
from progcache.values import reasons
from progcache.values.entry import digest
from progcache.values.verdict import Fault

_DRAFT = r"progcache-[0-9a-f]{16}\.sqlite"
_SPARE = "progcache-spare.sqlite"
_NO_SYNC = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"


class DiskFull(Fault):
    pass


class Damaged(Fault):
    """The database is damaged, and has not been set aside."""

    def __init__(self, path: str, cause: object) -> None:
        self.damage = f"{path} is damaged ({cause})"
        super().__init__(reasons.DAMAGED_STORE, f"{self.damage}; run `progcache verify --repair`")


def diagnose(reader: Reader, error: Exception, may_repair: bool) -> Fault:
    """Turns a database error into a Fault. With `may_repair`, it sets a damaged store aside."""
    sqlite, path, directory = reader.connection.sqlite, reader.path, reader.directory
    try:
        if is_busy(error):
            return _busy(reader)
        damaged = damage_is_proven(error, sqlite)
        if sqlite_says(error, "readonly"):
            reader.connection.close_all()
            damaged = header_forbids_writing(path)
        is_unproven = damaged and not reader.is_ours
        if is_unproven and (has_only_foreign_tables(sqlite) or not may_move_database(directory)):
            return not_ours(path)
        # A file that is read without locks may only look damaged because someone is writing it.
        if damaged and may_repair and not reader.readonly and not reader.is_unlocked:
            words = f"{path} was damaged and is set aside as {set_aside(reader)}"
            return Fault(reasons.DAMAGED_STORE, words)
    except OSError as second:
        damaged, error = False, second
    finally:
        with suppress(sqlite3.Error):
            reader.close()
    if damaged:
        return Damaged(path, error)
    cause = "out of memory" if isinstance(error, MemoryError) else error
    may_be_full = may_be_lack_of_space(error) and not reader.readonly
    if may_be_full and (sqlite_says(error, "disk is full") or is_full(directory)):
        return DiskFull(reasons.STORE_UNUSABLE, f"the disk of {directory} is full")
    return Fault(reasons.STORE_UNUSABLE, f"cannot use the store in {directory}: {cause}")


@contextmanager
def write_lock(reader: Reader, seconds: float) -> Iterator[None]:
    """Every writer takes it. Before SQLite 3.51.3, a checkpoint during a write could do damage."""
    with FileLock(os.path.join(reader.directory, MARKER)) as lock:
        if not lock.acquire(seconds):
            raise _busy(reader)
        yield


def _busy(reader: Reader) -> Fault:
    reader.contention.was_busy = True
    return Fault(reasons.STORE_BUSY, f"another process keeps {reader.path} locked")


def header_forbids_writing(path: str) -> bool:
    """One damaged byte in the header can make SQLite call a writable file read-only."""
    with open(path, "rb", buffering=0) as file:
        return file.read(19)[18:] > b"\2"  # byte 18 is the file format that a writer must know


def has_only_foreign_tables(connection: sqlite3.Connection | None) -> bool:
    """Whether the file is another program's database."""
    with suppress(sqlite3.Error):
        query = "SELECT tbl_name FROM sqlite_master"
        names = {name for (name,) in connection.execute(query)} if connection else set()
        return bool(names) and "progcache_version" not in names
    return False


def damage_is_proven(error: Exception, connection: sqlite3.Connection | None) -> bool:
    """Whether the error says that the file is malformed, or a check of the file finds so."""
    if type(error) is sqlite3.DatabaseError:
        return True
    if connection is None or is_not_damage(error):
        return False
    try:
        return not _is_sound(connection)
    except (sqlite3.Error, UnicodeDecodeError, MemoryError) as second:
        return not is_not_damage(second)


def _is_sound(connection: sqlite3.Connection) -> bool:
    written, _ = formats_of(connection)
    skipped = old_formats.changed_tables(written) if written < FORMAT else set()
    with closing(sqlite3.Connection(":memory:")) as empty:
        empty.executescript(snapshot())
        whole = written > FORMAT or _schema(empty, skipped) <= _schema(connection, skipped)
    return whole and connection.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)


def _schema(connection: sqlite3.Connection, skipped: set[str]) -> set[str]:
    rows = connection.execute("SELECT tbl_name, sql FROM sqlite_master")
    return {" ".join(str(sql).split()) for table, sql in rows if table not in skipped}


def create(directory: str) -> None:
    """Writes a store under another name and renames it, so nobody opens half a store.

    It is empty, unless a purge on a full disk has left a spare copy.
    """
    for path in (os.path.join(directory, name) for name in SIDE_FILES):
        if os.path.lexists(path) and not may_move_database(directory):
            raise not_ours(path)
    # SQLite must not take the log of a deleted store for the new store's log.
    remove_files(directory, *SIDE_FILES)
    database, here = os.path.join(directory, DATABASE), os.path.join(directory, _SPARE)
    spare = next(filter(_is_a_store, _spares(directory)), "") if os.path.exists(here) else ""
    if spare == here:
        replace(spare, database)
        return
    with _new_draft(database) as draft:
        if spare:
            with closing(connect(spare, "immutable=1")) as saved:
                _write_draft(draft.path, partial(_fill_from, saved), sync=True)
        else:
            script = f"PRAGMA auto_vacuum = FULL; {_NO_SYNC}\n{snapshot()}"
            _write_draft(draft.path, lambda new: new.executescript(script))
        draft.put_in_place()
    for path in (spare, here):
        if path == spare or not content_of(path, 1):
            remove_if_possible(path)


def set_aside(reader: Reader) -> str:
    """Renames the damaged database, and returns its new name."""
    with reader.connection.lock, write_lock(reader, reader.wait):
        reader.connection.close_all()  # Windows cannot rename an open file
        if reader.signature() != reader.opened:  # another process has set it aside already
            return DAMAGED
        return _move_away(reader.directory, reader.is_ours)


def _move_away(directory: str, is_ours: bool) -> str:
    """Renames the database and returns its new name. Others use it until they see it has moved.

    A file that may not be progcache's gets a random name, which we never delete.
    """
    name, path = f"{DATABASE}.{os.urandom(4).hex()}", os.path.join(directory, DATABASE)
    if is_ours or is_marked(directory):
        remove_if_stamped(directory, DAMAGED)
        name = name if os.path.lexists(os.path.join(directory, DAMAGED)) else DAMAGED
    try:
        replace(path, os.path.join(directory, name))
    except PermissionError:
        if not WINDOWS:
            raise
        advice = "it can be set aside once no other program has it open"
        raise Fault(reasons.STORE_UNUSABLE, f"{path} is damaged; {advice}") from None
    remove_files(directory, *SIDE_FILES)
    remove_if_stamped(directory, JOURNAL, OLD_JOURNAL)
    if name == DAMAGED:
        with suppress(OSError), open(os.path.join(directory, DAMAGED), "ab") as file:
            file.write(STAMP)
    return name


def rewrite_without(reader: Reader, keys: Collection[str]) -> None:
    """Removes entries by rewriting the database. On a full disk, SQLite cannot log a DELETE."""
    with reader.reading(), write_lock(reader, reader.wait):
        if connection := reader.current():
            with closing(_copy_without(connection, keys)) as copy:
                reader.connection.close_all()
                _replace_with(reader.directory, copy)


def _copy_without(old: sqlite3.Connection, keys: Collection[str]) -> sqlite3.Connection:
    """A copy of the database in memory, without these entries."""
    copy = sqlite3.Connection(":memory:", isolation_level=None)
    copy.executescript("PRAGMA auto_vacuum = FULL; BEGIN")
    schema = "SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY type DESC"
    for kind, name, sql in old.execute(schema).fetchall():
        copy.execute(sql)
        if kind == "table":
            rows = old.execute(f'SELECT * FROM main."{name}"')
            marks = ", ".join("?" * len(rows.description))
            kept = (row for row in rows if row[0] not in keys)  # an entry's rows begin with its key
            copy.executemany(f'INSERT INTO "{name}" VALUES ({marks})', kept)
    eviction.remove(copy, list(keys), reasons.PURGED)
    copy.commit()
    return copy


def _replace_with(directory: str, copy: sqlite3.Connection) -> None:
    """The old file makes room for the copy. Meanwhile a spare outlasts us, if we are killed."""
    spare = next((path for path in _spares(directory) if _was_saved(copy, path)), "")
    if not spare and copy.execute("SELECT 1 FROM entries").fetchone():
        words = f"the disk of {directory} is full, and no temporary folder has room for the entries"
        raise DiskFull(reasons.STORE_UNUSABLE, f"{words} that stay; make room, or purge everything")
    try:
        if spare:  # an empty file of this name shows that the spare is elsewhere
            open(os.path.join(directory, _SPARE), "ab").close()
        _remove_database(directory)
    except OSError:
        if os.path.exists(os.path.join(directory, DATABASE)):
            remove_if_possible(spare)
        raise
    create(directory)


def _spares(directory: str) -> Iterator[str]:
    """The places for a spare copy, the safest first."""
    yield os.path.join(directory, _SPARE)
    for parent in ("", "/dev/shm"):
        with suppress(OSError):
            name = f"spare-{digest(os.fsencode(os.path.realpath(directory)))}.sqlite"
            yield os.path.join(own_temporary_folder(parent), name)


def _was_saved(copy: sqlite3.Connection, path: str) -> bool:
    with suppress(*ERRORS), _new_draft(path) as draft:
        _write_draft(draft.path, partial(_fill_from, copy), sync=True)
        draft.put_in_place()
        return True
    remove_if_possible(path)  # an earlier one is out of date
    return False


def _fill_from(source: sqlite3.Connection, new: sqlite3.Connection) -> None:
    new.executescript(_NO_SYNC)
    source.backup(new)


def is_full(directory: str) -> bool:
    """Tries a write, because a quota does not show in the disk's free space."""
    try:
        with copy_of("tempfile").TemporaryFile(prefix="progcache-", dir=directory) as file:
            file.write(os.urandom(1 << 17))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False


def _is_a_store(path: str) -> bool:
    return os.path.isfile(path) and b"CREATE TABLE progcache_version" in content_of(path, 1 << 16)


def _new_draft(target: str) -> Draft:
    """Also deletes the drafts that killed processes left. The caller must hold the write lock."""
    directory = os.path.dirname(target)
    for name in filter(re.compile(_DRAFT).fullmatch, os.listdir(directory)):
        if not content_of(path := os.path.join(directory, name), 1) or _is_a_store(path):
            remove_files(directory, name)
    return Draft(target, suffix=".sqlite")


def _write_draft(
    path: str, fill: Callable[[sqlite3.Connection], object], sync: bool = False
) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600))
    with closing(connect(path, "mode=rw")) as draft:
        fill(draft)
        draft.execute("PRAGMA journal_mode = WAL").fetchall()
    if sync:
        with open(path, "r+b") as file:
            os.fsync(file.fileno())


def _remove_database(directory: str) -> None:
    """Deletes and truncates the files, so their space is freed even if a program has them open."""
    for path in (os.path.join(directory, name) for name in (DATABASE, DATABASE + "-wal")):
        with suppress(FileNotFoundError):
            if WINDOWS:
                os.unlink(path)
                continue
            with open(path, "r+b") as file:
                os.unlink(path)
                if not os.fstat(file.fileno()).st_nlink:  # keep the content if a backup links to it
                    file.truncate()
