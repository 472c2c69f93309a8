"""An application's sources and headers, by name."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from progcache.api.registered import Contents, Registered, Tree
from progcache.api.source import Options, ProgramSource, check_module, checked_options, text_bytes
from progcache.errors import BadType, BadValue
from progcache.settings.parsers import PathLike, absolute
from progcache.system import staging
from progcache.values.request import Files

Variants = Sequence[Options] | None

_NEVER_HEADERS = (".py", ".pyc", ".pyi", ".so", ".pyd")


class Registry(Mapping[str, ProgramSource]):
    """Maps "module/name" to a ProgramSource, and knows where the sources' headers are."""

    def __init__(self) -> None:
        self.contents = Contents()  # for progcache's own use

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
            self.contents.sources[registered.label] = registered
        else:
            self.contents.add_all([registered])

    def remove(self, name: str) -> None:
        """Removes the source called "module/name". Its entries stay in the store."""
        self.contents.remove(name)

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
        if directory not in self.contents.include_dirs:
            self.contents.include_dirs.append(directory)

    def add_header(self, name: str, text: str | bytes) -> None:
        """Adds a header from memory, for sources to #include. Adding a name again replaces it."""
        self.contents.headers[header_name(name)] = text_bytes("a header's text", text)

    def __getitem__(self, label: str) -> ProgramSource:
        return self.contents.registered(label).source

    def __contains__(self, label: object) -> bool:
        return isinstance(label, str) and self.contents.find(label) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents.current())

    def __len__(self) -> int:
        return len(self.contents.current())

    def _add_tree(self, module: str, root: str, variants: Variants, unpacked: Files = ()) -> None:
        check_module(module)
        self.contents.add_tree(Tree(module, root, _checked(variants), unpacked))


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
