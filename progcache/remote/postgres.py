"""The shared store in PostgreSQL: its SQL, connecting safely, and errors that show no password.

No statement depends on session state, so everything works through a transaction pooler.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import psycopg
from psycopg import conninfo, pq

from progcache import limits
from progcache.remote.addresses import is_loopback
from progcache.remote.tier import Fetched, Hints, OnPiece, Passing, Summary, Tier
from progcache.store.read import FORMAT
from progcache.system.descriptors import Descriptor, close_apart
from progcache.unpatched import os, time
from progcache.values import reasons
from progcache.values.entry import Entry, provenance_in
from progcache.values.record import Listed, Record, Totals
from progcache.values.verdict import Fault

if TYPE_CHECKING:
    from progcache.store.queries import Queries

_NOW = "extract(epoch FROM clock_timestamp())::float8"  # the server's clock; clients' may differ
_PARTS = ("kernels", "log", "facts", "vendor_binary", "machine_code")
_PIECE = limits.REMOTE_BYTES_A_SECOND
_SIZES = [f"length({part})" for part in _PARTS]
# Sends entries in pieces, so that a slow link shows progress. OFFSET 0 joins the parts only once.
_FETCH = f"""
    SELECT key, checksum, sizes, compile_seconds, last_used, {{}}, {{}},
           substring(whole FROM at FOR {_PIECE})
    FROM (SELECT key, checksum, compile_seconds, last_used, {" || ".join(_PARTS)} AS whole,
                 ARRAY[{", ".join(_SIZES)}] AS sizes
          FROM (SELECT key, sum({" + ".join(_SIZES)})
                            OVER (ORDER BY array_position(%(keys)s::text[], key)) AS so_far
                FROM binaries WHERE key = ANY(%(keys)s::text[])) AS wanted
               JOIN binaries USING (key) JOIN entries USING (key)
          WHERE so_far <= %(room)s OFFSET 0) AS found,
         generate_series(1, length(whole), {_PIECE}) AS at
    """
_BESIDE = "(SELECT {} FROM {} AS beside WHERE beside.key = found.key AND at = 1)"
# A database that was not migrated may lack `signatures` and `hints`. A migration adds them, but
# gives no role a right to them.
_RIGHTS = """
    SELECT (SELECT value FROM meta WHERE name = 'oldest_format'),
           has_table_privilege('binaries', 'INSERT'), pg_is_in_recovery(),
           current_setting('transaction_read_only') = 'on',
           has_table_privilege(to_regclass('signatures'), 'SELECT'),
           has_table_privilege(to_regclass('hints'), 'SELECT'),
           has_table_privilege(to_regclass('hints'), 'UPDATE')"""


class _Rights(NamedTuple):
    may_write: bool = False
    is_writable: bool = False  # false on a standby, even for a role that may write
    sees_signatures: bool = False
    sees_hints: bool = False
    writes_hints: bool = False


class Postgres(Tier):
    has_leases = True
    _connection: psycopg.Connection[Any] | None = None
    _socket: Descriptor | None = None  # of the connection

    def __init__(self, url: str) -> None:
        self._parameters = where = parameters_of(url)
        port = f":{where['port']}" if where.get("port", "").strip(",") else ""
        host = where.get("host") or where.get("service", "")
        super().__init__(f"{host}{port}/{where.get('dbname', '')}")
        self._rights = _Rights()  # as the latest connection found them

    def read_many(
        self, keys: list[str], room: int, on_piece: OnPiece | None, with_hints: bool = False
    ) -> Iterator[tuple[str, Fetched]]:
        """Fetches, in one round trip, the stored keys in order until `room` bytes are used up."""
        arriving: dict[str, list[Any]] = {}
        with self._connected() as connection:
            with_signature = self._rights.sees_signatures
            with_hints = with_hints and self._rights.sees_hints
            query = _FETCH.format(
                _BESIDE.format("signature", "signatures") if with_signature else "NULL",
                _BESIDE.format("used_after", "hints") if with_hints else "NULL",
            )
            # A dropped stream reads all its rows first. This name holds it until we have closed.
            stream = connection.cursor().stream(query, {"keys": keys, "room": room}, binary=True)
            for row in self.deadline.watch(stream, lambda _: _PIECE):  # a row cannot trickle
                key, size = row[0], sum(row[2])
                if on_piece:
                    on_piece(key, size)
                arriving.setdefault(key, []).append(row)
                if len(arriving[key]) * _PIECE >= size:
                    yield key, _joined(arriving.pop(key))

    def note_use(self, key: str, found: Fetched) -> None:
        is_stale = abs(time.time() - found.last_used) > limits.TOUCH_SECONDS
        if is_stale and self._rights.may_write and self._rights.is_writable:
            self._run(f"UPDATE entries SET last_used = {_NOW} WHERE key = %s", key)

    @cached_property
    def _queries(self) -> Queries:
        """Only commands use these, since SQLAlchemy is slow to import."""
        from sqlalchemy.dialects.postgresql.base import PGDialect

        from progcache.store.queries import Queries

        return Queries(self._run, PGDialect(paramstyle="format"))  # type: ignore[no-untyped-call]

    def listing(self, pattern: str) -> Iterator[Listed]:
        return self._queries.listing(pattern)

    def count(self) -> int:
        return self._queries.count()

    def totals(self) -> tuple[Totals, Totals]:
        return self._queries.totals()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        if self._socket and self._socket.is_ours:
            connection.close()
        else:
            close_apart(connection.close)

    def may_write(self) -> bool:
        with self._connected():
            return self._rights.may_write

    def hindrance(self) -> str | None:
        with self._connected():
            if self._rights.may_write and not self._rights.is_writable:
                return f"{self.name} is a standby; give the primary's address to write to it"
        return None

    def init(self) -> None:
        import sqlalchemy

        from progcache.store import migrate

        with self._connected(initialised=False) as connection:
            connection.autocommit = False
            engine = sqlalchemy.create_engine(
                "postgresql+psycopg://", creator=lambda: connection, use_native_hstore=False
            )
            with engine.begin() as transaction:
                # Two machines may run this at once.
                transaction.exec_driver_sql(f"SELECT pg_advisory_xact_lock({0x70676362})")
                if sqlalchemy.inspect(transaction).has_table(migrate.VERSION_TABLE):
                    self._learn_rights(connection)
                migrate.upgrade(transaction)
        self.close()

    def upload(self, batch: Sequence[Record]) -> set[str]:
        if not self.may_write():
            raise self._read_only()
        ((now,),) = self._run(f"SELECT {_NOW}")
        batch = sorted(batch, key=lambda record: record.label.key)  # one order avoids deadlocks
        tables: dict[str, list[dict[str, object]]] = {
            "entries": [record._replace(last_used=None).entry_row(now) for record in batch],
            "binaries": [record.binary_row() for record in batch],
            "signatures": [
                {"key": record.label.key, "signature": record.signature}
                for record in batch
                if record.signature
            ],
        }
        with self._connected() as connection, connection.transaction():
            for table, rows in tables.items():
                if not rows:
                    continue
                names = list(rows[0])
                connection.cursor().executemany(
                    f"INSERT INTO {table} ({', '.join(names)}) "
                    f"VALUES ({', '.join(f'%({name})s' for name in names)}) ON CONFLICT (key) "
                    f"DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in names[1:])}",
                    rows,
                )
            keys = [record.label.key for record in batch]
            connection.execute("DELETE FROM leases WHERE key = ANY(%s)", [keys])
        return set(keys)

    def upload_hints(self, new: Hints) -> None:
        if new and self._rights.writes_hints:
            self._run(
                "INSERT INTO hints SELECT key, used_after FROM unnest(%s::text[], %s::bytea[]) "
                "AS new (key, used_after) JOIN entries USING (key) ORDER BY key "
                "ON CONFLICT (key) DO UPDATE SET used_after = excluded.used_after",
                list(new),
                list(new.values()),
            )

    def remove(self, keys: Sequence[str]) -> None:
        self._queries.remove(keys)

    def tidy(self) -> None:
        self._run(f"DELETE FROM leases WHERE expires <= {_NOW}")

    def summaries(self, keys: Sequence[str]) -> dict[str, Summary]:
        columns = "key, length(machine_code) > 0, substring(facts FOR 256)"
        rows = self._run(f"SELECT {columns} FROM binaries WHERE key = ANY(%s)", list(keys))
        return {key: Summary(has_code, provenance_in(facts)) for key, has_code, facts in rows}

    def is_leased(self, key: str) -> bool:
        return bool(self._run(f"SELECT 1 FROM leases WHERE key = %s AND expires > {_NOW}", key))

    def claim(self, key: str, holder: str) -> bool:
        claim = (
            f"INSERT INTO leases VALUES (%s, %s, {_NOW} + %s) ON CONFLICT (key) DO UPDATE "
            "SET holder = excluded.holder, expires = excluded.expires "
            f"WHERE leases.expires <= {_NOW} OR leases.holder = excluded.holder RETURNING key"
        )
        return bool(self._run(claim, key, holder, limits.LEASE_SECONDS))

    def renew(self, keys: Sequence[str], holder: str, seconds: float) -> set[str]:
        renew = f"UPDATE leases SET expires = {_NOW} + %s WHERE key = ANY(%s) AND holder = %s"
        return {key for (key,) in self._run(renew + " RETURNING key", seconds, list(keys), holder)}

    def _run(self, statement: str, *parameters: object) -> list[Any]:
        with self._connected() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def _connected(self, initialised: bool = True) -> Iterator[psycopg.Connection[Any]]:
        try:
            if not (self._connection and self._socket and self._socket.is_ours):
                self.close()
                self._connection = connect(self._parameters)
                self._socket = Descriptor(self._connection.fileno(), is_socket=True)
                if initialised:
                    self._learn_rights(self._connection)
            yield self._connection
        except Exception as error:  # any library's error may quote the password
            self.close()
            if isinstance(error, Fault):
                raise
            # A wrong password is not tried again, as that could lock its account.
            is_lasting = isinstance(error, psycopg.errors.ConnectionTimeout) or (
                "password" in str(error)
            )
            is_passing = isinstance(error, psycopg.OperationalError) and not is_lasting
            raise self._fault(self._in_words(error), Passing if is_passing else Fault) from None

    def _learn_rights(self, connection: psycopg.Connection[Any]) -> None:
        ((needed, privileged, standby, read_only, *sees),) = connection.execute(_RIGHTS)
        if not str(needed).isdecimal() or int(needed) > FORMAT:
            raise Fault(reasons.REMOTE_DOWN, f"{self.name} has format {needed}; upgrade progcache")
        # A role limited to read-only transactions is a plain reader. A standby is a fault.
        may_write = privileged and not self.is_readonly and (standby or not read_only)
        self._rights = _Rights(may_write, not read_only, *map(bool, sees))

    def _in_words(self, error: Exception) -> str:
        cause = getattr(error, "orig", None) or error
        if getattr(cause, "sqlstate", None) == "42P01":  # undefined table
            return "it is not set up; run `progcache remote init`"
        words = str(cause).strip().partition("\n")[0] or type(cause).__name__
        for secret in filter(None, map(self._parameters.get, SECRETS)):
            words = words.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return words


def _joined(rows: list[Any]) -> Fetched:
    """Makes an entry of its rows from _FETCH."""
    _, checksum, sizes, seconds, last_used, signature, hint, _ = rows[0]
    whole = b"".join(row[-1] for row in rows)
    parts = [whole[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
    entry = Entry._make([checksum, *parts, seconds])
    return Fetched(entry, signature or b"", hint or b"", last_used)


SECRETS = ("password", "sslpassword")

_DEFAULTS = {
    "connect_timeout": limits.REMOTE_CONNECT_SECONDS,
    "keepalives_idle": int(limits.REMOTE_TRANSFER_SECONDS),  # ends the wait for a vanished server
}


def parameters_of(url: str) -> dict[str, Any]:
    scheme_free = url.partition("://")[2]
    try:
        found = conninfo.conninfo_to_dict(f"postgresql://{scheme_free}")
    except (psycopg.ProgrammingError, ValueError):  # its text may quote the password
        found = None
    if found is None or _has_gone_astray(scheme_free, found):
        raise Fault(
            reasons.REMOTE_DOWN,
            "the shared store's URL is malformed; write it as postgresql://user:password@host/"
            "database, with @, %, : and / in the password as %40, %25, %3A and %2F",
        )
    # If the server's encoding is SQL_ASCII, text would otherwise come back as bytes.
    return {**_DEFAULTS, **found, "client_encoding": "UTF8"}


def connect(parameters: dict[str, Any]) -> psycopg.Connection[Any]:
    """Sends a password in clear only to a server on this machine, or through TLS."""

    def attempt(**more: Any) -> psycopg.Connection[Any]:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **(parameters | more))

    chosen = _as_libpq_completes(parameters)
    hosts = (chosen["hostaddr"] or chosen["host"]).split(",")
    is_local = all(not h or os.path.isabs(h) or is_loopback(h) for h in hosts)
    if is_local or chosen["sslmode"].startswith(("require", "verify")):
        return attempt()
    allowed = chosen["require_auth"]
    if (safe := _without_bare_password(allowed)) == allowed:
        return attempt()
    try:
        if safe:
            return attempt(require_auth=safe)
    except psycopg.OperationalError as error:
        if f'"{safe}"' not in str(error):  # libpq's error quotes the rule if that is the cause
            raise
    try:
        return attempt(sslmode="require")
    except psycopg.OperationalError as error:
        words = f"it asks for the password in clear, which is allowed only through TLS: {error}"
        raise psycopg.OperationalError(words) from None


def _without_bare_password(rule: str) -> str:
    """Takes "password" out of a `require_auth` rule, which lists allowed or !forbidden methods."""
    ways = [way for way in rule.split(",") if way]
    if ways and not ways[0].startswith("!"):
        return ",".join(way for way in ways if way != "password")
    return ",".join(dict.fromkeys([*ways, "!password"]))


def _as_libpq_completes(parameters: dict[str, Any]) -> dict[str, str]:
    """Returns the parameters after libpq has added those from variables and service files."""
    # The invalid option stops libpq before it connects.
    impossible = conninfo.make_conninfo(**(parameters | {"target_session_attrs": "none"}))
    failed = pq.PGconn.connect_start(impossible.encode())
    try:
        found = {each.keyword.decode(): os.fsdecode(each.val or b"") for each in failed.info}
    finally:
        failed.finish()
    return {"require_auth": ""} | found


def _has_gone_astray(scheme_free: str, found: dict[str, Any]) -> bool:
    """Whether a typo has put the password where a message would show it or another host get it."""
    shown = {name: str(value) for name, value in found.items() if name not in SECRETS}
    return bool(
        re.match(r"[^/]*\?\w+=[^/]*@", scheme_free)  # libpq takes the query for a login
        or re.match(r"[^?]*/[^?]*@", scheme_free)
        or "@" in shown.get("host", "")[1:]
        or not re.fullmatch(r"[\d,]*", shown.get("port", ""))
        or "password=" in " ".join(shown.values()).lower()
    )
