"""A store's history: its misses, bypasses and removals, and the counters that the journal feeds."""

from __future__ import annotations

import sqlite3
from binascii import crc32
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from progcache import limits
from progcache.store import eviction
from progcache.store.files import is_stamped
from progcache.store.journal import JOURNAL, MODULE, OLD_JOURNAL
from progcache.store.read import Readable
from progcache.system.files import content_of
from progcache.unpatched import open, os, time
from progcache.values import reasons
from progcache.values.request import Site
from progcache.values.text import printable
from progcache.values.verdict import PLACES, Verdict

COUNTERS = {"hit": "hits", "miss": "misses", "bypass": "bypasses", "note": "notes"}
REASON = "reason "
HITS_FROM = "hits from "
OFFSET = "journal "
_FULL = "full"  # after OFFSET, it names the counter that marks a journal as full
_MARKED_LENGTH = 128
# An SQL expression for `last_used` that gives 0 if a wrong clock has put it after `:now`.
LAST_USE = f"CASE WHEN last_used <= :now + {limits.CLOCK_SLACK_SECONDS} THEN last_used ELSE 0 END"
_STARTED = int(time.time() * 1000)


def keys_from_other_lines(reader: Readable, site: Site) -> set[str]:
    """The keys that this process has missed at other lines of the same file."""
    if not (file := site.where.rpartition(":")[0]):
        return set()
    query = "SELECT key FROM events WHERE run = ? AND instr(site, ?) = 1 AND site != ?"
    rows = reader.select(query, _run(), f"{printable(file)}:", printable(site.where))
    return {key for (key,) in rows}


def _run() -> str:
    return f"{os.getpid()}-{_STARTED}"


def removal(reader: Readable, key: str) -> Verdict | None:
    for when, reason in reader.select(
        "SELECT CAST(time AS INTEGER), reason FROM removals "
        "WHERE key = ? AND time BETWEEN 0 AND ? ORDER BY id DESC LIMIT 1",
        key,
        time.time() + 86400,
    ):
        how = reasons.PURGED if reason == reasons.PURGED.name else reasons.EVICTED
        day = time.localtime(when)
        return how.miss(f"{how.name} on {day.tm_mday} {time.strftime('%B', day)}")
    return None


def add_event(
    connection: sqlite3.Connection,
    module: str,
    name: str,
    key: str | None,
    verdict: Verdict,
    site: Site | None = None,
) -> None:
    where, test = (site or Site()).without_parameters()
    texts = {"detail": verdict.detail, "site": where, "test": test}
    row = {column: printable(text[: limits.EVENT_CHARACTERS]) for column, text in texts.items()}
    row["changed"] = "\n".join(map(printable, verdict.changed[: limits.STORED_CHANGES]))
    row |= {"module": printable(module), "name": printable(name), "run": _run()}
    row |= {"status": verdict.status, "reason": verdict.reason_name}
    keys = {"key": key, "nearest": verdict.nearest}
    insert(connection, "events", {"time": time.time(), **keys, **row})
    eviction.trim(connection, "events", limits.HISTORY_EVENTS)


def insert(
    connection: sqlite3.Connection,
    table: str,
    row: Mapping[str, object],
    then: str = "",
    **more: object,
) -> None:
    """`more` are the values that only `then` names."""
    statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES (:{', :'.join(row)}) {then}"
    connection.execute(statement, {**row, **more})


def fold_journal(
    connection: sqlite3.Connection,
    directory: str,
    limit: int,
    names: tuple[str, str] = (OLD_JOURNAL, JOURNAL),
) -> None:
    """Adds the journal's new lines to the counters and entries. Call it in a write transaction.

    A full journal is renamed but still read, because a process that has it open may yet append.
    """
    query = "SELECT name, CAST(value AS INTEGER) FROM counters WHERE name IN (?, ?, ?)"
    rows = connection.execute(query, [OFFSET + name for name in (*names, _FULL)])
    known = {name.removeprefix(OFFSET): value for name, value in rows}
    counters, lines = dict.fromkeys((*names, _FULL), 0) | known, []
    new, old = os.path.join(directory, JOURNAL), os.path.join(directory, OLD_JOURNAL)
    # A rollback does not undo a rename. So one transaction marks a journal as full, and the next
    # renames it. If that one fails, a later one sees from the mark that the file has moved.
    if counters[_FULL]:
        if _mark_of(new) == counters[_FULL]:
            with suppress(OSError):
                is_strangers = os.path.lexists(old) and not is_stamped(old)
                if is_strangers:
                    os.unlink(new)
                else:
                    os.replace(new, old)
        if _mark_of(new) != counters[_FULL]:
            counters |= {OLD_JOURNAL: counters.get(JOURNAL, 0), JOURNAL: 0, _FULL: 0}
    for name in names:
        text, counters[name] = _tail(os.path.join(directory, name), counters[name] or 0)
        lines += text.split("\n")
    if counters.get(JOURNAL, 0) > limit and is_stamped(new):
        counters[_FULL] = _mark_of(new)
    connection.executemany(
        "INSERT OR REPLACE INTO counters VALUES (?, ?)",
        [(OFFSET + name, value) for name, value in counters.items() if value != known.get(name, 0)],
    )
    _apply(connection, lines)


def _mark_of(journal: str) -> int:
    """Tells a journal from the next one by its first line, which has the time. It is never 0."""
    return crc32(content_of(journal, _MARKED_LENGTH) if os.path.isfile(journal) else b"") + 1


def add_to_counters(connection: sqlite3.Connection, amounts: Iterable[tuple[str, float]]) -> None:
    connection.executemany(
        "INSERT INTO counters VALUES (?, ?) "
        "ON CONFLICT (name) DO UPDATE SET value = value + excluded.value",
        amounts,
    )


def _tail(path: str, offset: int) -> tuple[str, int]:
    if not os.path.isfile(path):
        return "", 0
    try:
        with open(path, "rb") as file:
            if not 0 <= offset <= os.fstat(file.fileno()).st_size:
                offset = 0
            file.seek(offset)
            data = file.read(2 * limits.JOURNAL_BYTES)
    except OSError:
        return "", 0
    whole = data.rfind(b";") + 1
    return data[:whole].decode("ascii", "replace"), offset + whole


def _apply(connection: sqlite3.Connection, lines: list[str]) -> None:
    amounts: dict[str, float] = defaultdict(float)
    of_modules: dict[tuple[str, str], float] = defaultdict(float)
    uses: list[dict[str, object]] = []
    now = time.time()
    for line in lines:
        try:
            status, reason, *numbers, rest = line.split(" ", 5)
            when, spent, avoided = map(float, numbers)
        except ValueError:  # the line is empty, half written or damaged
            continue
        if status not in COUNTERS or not abs(when) + abs(spent) + abs(avoided) < 1e11:
            continue
        added = {status: 1, "seconds_spent": spent, "seconds_avoided": avoided}
        if reason:
            added[(HITS_FROM if reason in PLACES else REASON) + reason] = 1
        for name, amount in added.items():
            amounts[COUNTERS.get(name, name)] += amount
        words = rest.split()[:-1]
        keys = [word for word in words if not word.startswith(MODULE)]
        for module in set(words).difference(keys) or _module_of(connection, keys):
            for name, amount in added.items():
                of_modules[module, name] += amount
        used, hit = min(when, now), status == "hit"
        uses += ({"used": used, "hit": hit, "key": key, "now": now} for key in keys)
    _count_for_modules(connection, of_modules, now)
    add_to_counters(connection, amounts.items())
    connection.executemany(
        f"UPDATE entries SET last_used = max({LAST_USE}, :used), hits = hits + :hit, "
        "refusals = CASE WHEN :hit THEN 0 ELSE refusals END WHERE key = :key",
        uses,
    )


def _module_of(connection: sqlite3.Connection, keys: list[str]) -> list[str]:
    """A journal of format 2 names no module, so the build counts for that of its entry."""
    query = "SELECT ? || hex(module) FROM entries WHERE key = ?"
    return [word for key in keys[:1] for (word,) in connection.execute(query, (MODULE, key))]


def _count_for_modules(
    connection: sqlite3.Connection, amounts: Mapping[tuple[str, str], float], now: float
) -> None:
    """`amounts` are by a module, as the journal writes it, and by a status or a counter's name."""
    for (word, name), amount in amounts.items():
        with suppress(ValueError, OverflowError):  # the line is damaged
            module = bytes.fromhex(word.removeprefix(MODULE)).decode()
            count = round(amount * units_of(name))
            row = {"module": module, "status": name, "count": count, "last_used": now}
            adding = "DO UPDATE SET count = count + :count, last_used = :last_used"
            insert(connection, "modules", row, f"ON CONFLICT (module, status) {adding}")
    if amounts:
        connection.execute(
            "DELETE FROM modules WHERE module IN (SELECT module FROM modules "
            "GROUP BY module ORDER BY max(last_used) DESC LIMIT -1 OFFSET ?)",
            (limits.COUNTED_MODULES,),
        )


def units_of(counter: str) -> int:
    """The table `modules` holds whole numbers, so it counts time in microseconds."""
    return 1_000_000 if counter.startswith("seconds") else 1
