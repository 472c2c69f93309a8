"""What a `Registry` holds, and how it follows the files of its directories."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from progcache.api.source import ProgramSource
from progcache.errors import BadValue, UnknownName
from progcache.values.request import Files, matches


class Registered(NamedTuple):
    source: ProgramSource
    variants: tuple[str | tuple[str, ...], ...] = ()
    root: str | None = None  # the directory that was searched to find the source
    unpacked: Files = ()  # that directory's files, if they came out of an archive

    @property
    def label(self) -> str:
        return f"{self.source.module}/{self.source.name}"

    @property
    def is_deleted(self) -> bool:
        """Files from an archive are written again when they are needed."""
        is_on_disk = self.root and not self.unpacked
        return bool(is_on_disk) and not os.path.isfile(self.source.content.parts[0])


class Tree(NamedTuple):
    """A registered directory."""

    module: str
    root: str
    variants: tuple[str | tuple[str, ...], ...]
    unpacked: Files

    def sources(self) -> Iterator[Registered]:
        for folder, folders, files in os.walk(self.root):
            # Skip hidden files, which editors, notebooks and macOS leave beside the real ones.
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for file in sorted(name for name in files if not name.startswith(".")):
                if file.lower().endswith(".cl") and (path := Path(folder, file)).is_file():
                    name = path.relative_to(self.root).with_suffix("").as_posix()
                    source = ProgramSource(self.module, name, path)
                    yield Registered(source, self.variants, self.root, self.unpacked)


class Contents:
    def __init__(self) -> None:
        self.sources: dict[str, Registered] = {}
        self.include_dirs: list[str] = []
        self.headers: dict[str, bytes] = {}
        self._trees: list[Tree] = []
        self._removed: set[str] = set()  # names that a look into the directories must not add again

    def registered(self, label: str) -> Registered:
        if found := self.find(str(label)):
            return found
        from difflib import get_close_matches

        labels = list(self.current())
        near = [known for known in labels if known.endswith(f"/{label}")]
        near = near or get_close_matches(str(label), labels, n=1, cutoff=0.5)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        raise UnknownName(f"the registry has no source {label!r}{hint}")

    def find(self, label: str) -> Registered | None:
        found = self.sources.get(label)
        if found and not found.is_deleted:
            return found
        return self.current(label.partition("/")[0]).get(label)

    def current(self, module: str | None = None) -> dict[str, Registered]:
        """Looks into the directories again: those of this module, or else all."""
        for label, each in list(self.sources.items()):
            if module in (None, each.source.module) and each.is_deleted:
                self.sources.pop(label, None)
        for tree in self._trees:
            if module in (None, tree.module):
                for each in tree.sources():
                    if each.label not in self._removed:
                        self.sources.setdefault(each.label, each)
        return dict(self.sources)

    def modules(self) -> set[str]:
        return {each.source.module for each in self.current().values()} | {
            tree.module for tree in self._trees
        }

    def has_lost(self, label: str) -> bool:
        """Whether the name belongs to a registered directory, which has no such file any more."""
        return not self.find(label) and any(label.startswith(f"{t.module}/") for t in self._trees)

    def variants(self, pattern: str) -> Iterator[tuple[str, str | tuple[str, ...]]]:
        """The matching sources that can be cached, with each set of options to warm."""
        for label, (source, variants, *_) in self.current().items():
            cacheable = source.content.kind not in ("binary", "builtin")
            if cacheable and matches(pattern, source.module, source.name):
                yield from ((label, options) for options in variants or [()])

    def remove(self, label: str) -> None:
        self._removed.add(self.registered(label).label)
        del self.sources[label]

    def add_tree(self, tree: Tree) -> None:
        self.add_all(list(tree.sources()))
        if tree not in self._trees:
            self._trees.append(tree)

    def add_all(self, additions: list[Registered]) -> None:
        """Adds all of the sources, or none if one of their names is taken by another source."""
        merged: dict[str, Registered] = {}
        for new in additions:
            label = new.label
            old = merged.get(label) or self.sources.get(label, new)
            old = new if old.is_deleted else old
            if old.source != new.source:
                raise BadValue(
                    f"the registry already has another source named {label!r}; "
                    "`add` it with replace=True, or `remove` the old one"
                )
            variants = tuple(dict.fromkeys(old.variants + new.variants))
            merged[label] = (old if old.root else new)._replace(variants=variants)
        self.sources.update(merged)
        self._removed -= merged.keys()
