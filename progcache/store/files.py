"""The files of a store, and how we check that progcache wrote a file before we delete it."""

from contextlib import suppress

from progcache.store import location, old_formats
from progcache.store.journal import JOURNAL, OLD_JOURNAL, SCANS, STAMP, begins_a_log
from progcache.store.read import DATABASE, SIDE_FILES, size_on_disk
from progcache.system.files import WINDOWS, content_of
from progcache.system.locks import MARKER_TEXT
from progcache.unpatched import open, os
from progcache.values import reasons
from progcache.values.verdict import Fault

DAMAGED = "progcache-damaged.sqlite"
ALL_FILES = (DATABASE, *SIDE_FILES, DAMAGED, JOURNAL, OLD_JOURNAL, SCANS)
MARKER = "progcache-store"


def is_stamped(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path) and not os.path.islink(path):
            with open(path, "rb", buffering=0) as file:
                if path.endswith(DAMAGED):
                    file.seek(-len(STAMP), os.SEEK_END)
                    return file.read() == STAMP
                return begins_a_log(file.read(len(STAMP)))
    return False


def remove_if_stamped(directory: str, *names: str) -> None:
    for path in filter(is_stamped, (os.path.join(directory, name) for name in names)):
        with suppress(FileNotFoundError, PermissionError):  # Windows refuses an open journal
            os.unlink(path)


def snapshot() -> str:
    """The SQL that creates an empty store. It spares us the half second of importing Alembic."""
    with open(os.path.join(os.path.dirname(__file__), "snapshot.sql"), encoding="ascii") as file:
        return file.read()


def is_marked(directory: str) -> bool:
    return content_of(os.path.join(directory, MARKER), len(MARKER_TEXT)) == MARKER_TEXT


def mark(directory: str) -> None:
    if not size_on_disk(directory, MARKER):
        with suppress(OSError), open(path := os.path.join(directory, MARKER), "r+b") as file:
            file.write(MARKER_TEXT)
            if not WINDOWS:  # after `sudo`, the store's owner must still be able to lock it
                os.chown(path, os.stat(os.path.join(directory, DATABASE)).st_uid, -1)


def may_move_database(directory: str) -> bool:
    """Whether the folder has our marker, or else holds only files with progcache's names."""
    known = {DATABASE, *SIDE_FILES, *old_formats.FILES, *location.TAGS}
    return is_marked(directory) or all(
        name in known or name.startswith("progcache-") for name in os.listdir(directory)
    )


def not_ours(path: str) -> Fault:
    advice = "move it away, or set PROGCACHE_DIR to another folder"
    return Fault(reasons.STORE_UNUSABLE, f"{path} is not a file of progcache's; {advice}")


def remove_files(directory: str, *names: str) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(directory, name))


def remove_tags(directory: str) -> None:
    for name, content in location.TAGS.items():
        if content_of(os.path.join(directory, name)) == content:
            remove_files(directory, name)
