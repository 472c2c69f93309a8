"""Other people's files, named like ours, in each folder that progcache writes to."""

import os
from pathlib import Path

_KEY = "0" * 64
_TEXT = b"someone else's work\n"
IN_THE_STORE = {
    **dict.fromkeys(["uv.lock", "Cargo.lock", f"progcache-{_KEY[:32]}.lock"], _TEXT),
    **dict.fromkeys(["worker.lock", "store.lock", f"{_KEY[:32]}.lock", "progcache-my.lock"], b""),
    **dict.fromkeys(["damaged.sqlite", "store.sqlite.new", "store.sqlite.bak"], _TEXT),
    **dict.fromkeys(["uses-1.log", "uses-1.log.old", "scans-1.log", "progcache-notes.log"], _TEXT),
    **dict.fromkeys(["progcache-uses.log.old", f"progcache-{_KEY[:16]}.sqlite"], _TEXT),
    **dict.fromkeys(["hosts/old/store.sqlite", "hosts/old/uses-1.log"], _TEXT),
}
IN_THE_SHARED_FOLDER = {
    **dict.fromkeys([f"1-{_KEY}.entry", f"1-{_KEY[1:]}1.hint", "1-notes.entry"], _TEXT),
    **dict.fromkeys(["progcache-1", f"progcache-{_KEY[:16]}.draft", "uv.lock"], _TEXT),
    f"1-{_KEY[1:]}2.hint": bytes(64),
    f"1-{_KEY[1:]}3.entry/inside": _TEXT,
}
_ROOT = f"progcache-{os.geteuid()}"
IN_THE_TEMPORARY_FOLDER = {
    **dict.fromkeys(["progcache-mine/file", ".progcache-mine/file", f"{_ROOT}/report"], _TEXT),
    **dict.fromkeys([f"{_ROOT}/.progcache-mine/file", f"{_ROOT}/{_KEY[:32]}/v.h"], _TEXT),
    f"{_ROOT}/{'f' * 32}": Path("/nowhere"),
    f"{_ROOT}/link": Path("/nowhere"),
}


class Strangers:
    def __init__(self):
        self._strewn = {}

    def strew(self, folder, contents):
        """Writes the files with an old date, to tempt cleaning by age. A Path makes a symlink."""
        for name, content in contents.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(content) if isinstance(content, Path) else path.write_bytes(content)
            os.utime(path, (1e9, 1e9), follow_symlinks=False)
            self._strewn[path] = _state_of(path)

    def touched(self):
        return [path for path, state in self._strewn.items() if _state_of(path) != state]

    def __contains__(self, path):
        return any(path in (each, *each.parents) for each in self._strewn)


def _state_of(path):
    if not os.path.lexists(path):
        return None
    content = os.readlink(path) if path.is_symlink() else path.read_bytes()
    return content, path.lstat().st_mode, path.lstat().st_mtime
