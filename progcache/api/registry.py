"""An application's sources and headers, by name."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, NamedTuple

from progcache.api.source import Options, ProgramSource, check_module, checked_options, text_bytes
from progcache.errors import BadType, BadValue, UnknownName
from progcache.settings.parsers import PathLike, absolute
from progcache.system import staging
from progcache.values.request import Files, matches

Variants = Sequence[Options] | None

_NEVER_HEADERS = (".py", ".pyc", ".pyi", ".so", ".pyd")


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
        return bool(is_on_disk) and not os.path.isfile(self.source._content.parts[0])


class _Tree(NamedTuple):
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


class Registry(Mapping[str, ProgramSource]):
    """Maps "module/name" to a ProgramSource, and knows where the sources' headers are."""

    def __init__(self) -> None:
        self._sources: dict[str, Registered] = {}
        self._trees: list[_Tree] = []
        self._removed: set[str] = set()  # names that a look into the directories must not add again
        self._include_dirs: list[str] = []
        self._headers: dict[str, bytes] = {}

    def add(
        self, source: ProgramSource, variants: Variants = None, *, replace: bool = False
    ) -> None:
        """Adds a source. `variants` are the sets of options with which `Cache.warm` builds it.

        It is an error if a different source has the same name, unless `replace` is true.
        """
        if not isinstance(source, ProgramSource):
            raise BadType("source", "a ProgramSource", source)
        registered = Registered(source, _checked(variants))
        if replace:
            self._sources[registered.label] = registered
        else:
            self._add_all([registered])

    def remove(self, name: str) -> None:
        """Removes the source called "module/name". Its entries stay in the store."""
        self._removed.add(self._registered(name).label)
        del self._sources[name]

    def add_directory(self, module: str, path: PathLike, variants: Variants = None) -> None:
        """Adds every *.cl below the path, named by its relative path without the suffix.

        Files that are added, edited or deleted later are noticed.
        """
        self._add_tree(module, _directory(path), variants)

    def add_package(
        self, module: str, package: str | ModuleType, variants: Variants = None
    ) -> None:
        """Adds every *.cl in an importable package, zipped or not, as `add_directory` does."""
        from importlib import resources

        if not isinstance(package, str | ModuleType):
            raise BadType("package", "a package or its name", package)
        try:
            root: Any = resources.files(package)
        except (ImportError, TypeError, ValueError) as error:
            raise BadValue(f"cannot read package {package!r}: {error}") from None
        if isinstance(root, Path):
            self._add_tree(module, str(root), variants)
        else:
            files = tuple(sorted(_archived(root, "")))
            self._add_tree(module, staging.directory_of(files), variants, files)

    def add_include_dir(self, path: PathLike) -> None:
        """Adds a directory to search for headers, and for source files given by a relative Path."""
        directory = _directory(path)
        if directory not in self._include_dirs:
            self._include_dirs.append(directory)

    def add_header(self, name: str, text: str | bytes) -> None:
        """Adds a header from memory, for sources to #include. Adding a name again replaces it."""
        self._headers[header_name(name)] = text_bytes("a header's text", text)

    def __getitem__(self, label: str) -> ProgramSource:
        return self._registered(label).source

    def __contains__(self, label: object) -> bool:
        return isinstance(label, str) and self._find(label) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._current())

    def __len__(self) -> int:
        return len(self._current())

    def _registered(self, label: str) -> Registered:
        if found := self._find(str(label)):
            return found
        from difflib import get_close_matches

        labels = list(self)
        near = [known for known in labels if known.endswith(f"/{label}")]
        near = near or get_close_matches(str(label), labels, n=1, cutoff=0.5)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        raise UnknownName(f"the registry has no source {label!r}{hint}")

    def _find(self, label: str) -> Registered | None:
        found = self._sources.get(label)
        if found and not found.is_deleted:
            return found
        return self._current(label.partition("/")[0]).get(label)

    def _current(self, module: str | None = None) -> dict[str, Registered]:
        """Looks into the directories again: those of this module, or else all."""
        for label, each in list(self._sources.items()):
            if module in (None, each.source.module) and each.is_deleted:
                self._sources.pop(label, None)
        for tree in self._trees:
            for each in tree.sources() if module in (None, tree.module) else ():
                if each.label not in self._removed:
                    self._sources.setdefault(each.label, each)
        return dict(self._sources)

    def _modules(self) -> set[str]:
        return {each.source.module for each in self._current().values()} | {
            tree.module for tree in self._trees
        }

    def _has_lost(self, label: str) -> bool:
        """Whether the name belongs to a registered directory, which has no such file any more."""
        return label not in self and any(label.startswith(f"{t.module}/") for t in self._trees)

    def _variants(self, pattern: str) -> Iterator[tuple[str, str | tuple[str, ...]]]:
        """The matching sources that can be cached, with each set of options to warm."""
        for label, (source, variants, *_) in self._current().items():
            cacheable = source._content.kind not in ("binary", "builtin")
            if cacheable and matches(pattern, source.module, source.name):
                yield from ((label, options) for options in variants or [()])

    def _add_tree(self, module: str, root: str, variants: Variants, unpacked: Files = ()) -> None:
        check_module(module)
        tree = _Tree(module, root, _checked(variants), unpacked)
        self._add_all(list(tree.sources()))
        if tree not in self._trees:
            self._trees.append(tree)

    def _add_all(self, additions: list[Registered]) -> None:
        """Adds all of the sources, or none if one of their names is taken by another source."""
        merged: dict[str, Registered] = {}
        for new in additions:
            label = new.label
            old = merged.get(label) or self._sources.get(label, new)
            old = new if old.is_deleted else old
            if old.source != new.source:
                raise BadValue(
                    f"the registry already has another source named {label!r}; "
                    "`add` it with replace=True, or `remove` the old one"
                )
            variants = tuple(dict.fromkeys(old.variants + new.variants))
            merged[label] = (old if old.root else new)._replace(variants=variants)
        self._sources.update(merged)
        self._removed -= merged.keys()


def _checked(variants: Variants) -> tuple[str | tuple[str, ...], ...]:
    if not isinstance(variants, list | tuple | None):
        raise BadType("variants", "a list of option lists", variants)
    return tuple(map(checked_options, variants or ()))


def header_name(name: object) -> str:
    if not isinstance(name, str):
        raise BadType("a header's name", "a str", name)
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or set(name) & set("\\:\0"):
        raise BadValue(f"header name {name!r} must be a relative path, with '/' and without '..'")
    return str(path)


def _directory(path: PathLike) -> str:
    directory = absolute(path, "path")
    if not os.path.isdir(directory):
        raise BadValue(f"{directory} is not a directory")
    return directory


def _archived(folder: Any, prefix: str) -> Iterator[tuple[str, bytes]]:
    for child in folder.iterdir():
        if child.is_dir():
            yield from _archived(child, f"{prefix}{child.name}/")
        elif not child.name.endswith(_NEVER_HEADERS):
            yield header_name(prefix + child.name), child.read_bytes()
