"""The columns of the table of drivers."""

import os
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

LOADER_VARIABLES = ("OCL_ICD_", "OPENCL_VENDOR_PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class Driver(NamedTuple):
    """What a driver reads was found by tracing it. tests/drivers holds each row to that trace."""

    family: str

    # The variables that may change the code. Lists of names are joined by blanks.
    prefixes: tuple[str, ...] = ()  # with which only its own variables begin
    harmless: tuple[str, ...] = ()  # prefixes of those that cannot change the code
    variables: str = ""  # whole names, whose values hold no secret and are shown
    option_variables: str = ""  # whose values it adds to the options
    opaque_variables: str = ""  # that make it read or run other files, so builds are bypasses
    debug_switch: str = ""  # with this one set, it reads hundreds more, named in its library
    has_coded_variables: bool = False  # reads some that are named CUDA_ and a hexadecimal number

    # The files that may change the code.
    settings_file: str = ""  # looked for in the working directory, and beside the driver
    default_settings: tuple[bytes, ...] = ()  # endings of the lines that it is shipped with
    opaque_files: tuple[str, ...] = ()  # if one of these exists, builds are bypasses
    late_libraries: tuple[str, ...] = ()  # of its compiler, which it loads without linking to them
    own_files: tuple[str, ...] = ()  # headers and built-in functions, from its libraries' folders

    # Where it looks for a header, beside -I and the working directory. See `include_dirs`.
    system_dirs: tuple[str, ...] = ()
    directory_variables: str = ""  # that list more of them
    searches_own_folders: bool = False  # which have headers that `own_files` leaves out
    implicit_headers: tuple[str, ...] = ()  # of every build; it looks among the user's files first

    own_cache: tuple[str, str] | None = None  # its variable, and its place in the user's caches
    # A source build gets an option that changes with what the driver's own cache overlooks.
    own_cache_overlooks: Literal["nothing", "headers", "more"] = "headers"

    binary_is_free: bool = True  # or else only the worker may ask for an executable's binary
    hides_arguments: bool = False  # gives argument info only with -cl-kernel-arg-info
    null_options_show_arguments: bool = False  # or with no options at all, though not with ""
    tidies_options: bool = False  # reads them back with other blanks
    options_echo: bytes = b""  # in its log, before the options and what its variables add to them
    keeps_equal_build: bool = False  # does nothing when built again with the same options
    loaded_objects_differ: bool = False  # so a link that compiles needs its inputs from source
    links_take_language: bool = False  # from the inputs' options, which a binary forgets
    makes_machine_code: bool = False
    may_be_exclusive: bool = False  # a GPU can be set to admit one process at a time
    refuses_at_build: bool = False  # looks at a binary only then, not when the program is created
    binary_is_source: bool = False  # so nothing is cached
    crashes_on_profile: bool = False  # so the platform is asked in the device's place
    has_ip_version: bool = False  # which tells apart GPUs of one name

    @property
    def named_variables(self) -> list[str]:
        return f"{self.variables} {self.option_variables} {self.opaque_variables}".split()

    def code_variables(
        self, environment: Mapping[str, str], is_in_library: Callable[[str], bool] = bool
    ) -> dict[str, str]:
        """Those that may change what the compiler makes."""
        # On Windows, os.environ has every name in capitals.
        named = {name.upper() if os.name == "nt" else name for name in self.named_variables}
        debugs = self.debug_switch and any(name.endswith(self.debug_switch) for name in environment)
        return {
            name: environment[name]
            for name in environment
            if not name.startswith(self.harmless)
            and (
                name in named
                or name.startswith(self.prefixes)
                or (debugs and _is_camel_case(key := _unprefixed(name)) and is_in_library(key))
                or (self.has_coded_variables and _is_coded(name))
            )
        }

    def loader_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The others that a worker needs to reach this driver, its headers and its own cache."""
        wanted = (*LOADER_VARIABLES, *self.harmless, *self.directory_variables.split())
        found = {name: value for name, value in environment.items() if name.startswith(wanted)}
        if self.own_cache:
            found[self.own_cache[0]] = self._own_cache_folder(environment)
        return found

    def include_dirs(self, environment: Mapping[str, str]) -> tuple[str, ...]:
        """A relative one starts at the working directory. * stands for a made-up folder."""
        listed = (environment.get(name, "") for name in self.directory_variables.split())
        places = {
            "cache": self._own_cache_folder(environment),
            "caches": os.path.dirname(self._own_cache_folder(environment)),
            "tmp": environment.get("TMPDIR") or environment.get("TMP") or "/tmp",
        }
        return (
            *(directory.format_map(places) for directory in self.system_dirs),
            *(directory for each in listed for directory in each.split(os.pathsep) if directory),
        )

    def _own_cache_folder(self, environment: Mapping[str, str]) -> str:
        if not self.own_cache:
            return ""
        home = environment.get("HOME")
        caches = environment.get("XDG_CACHE_HOME") or (f"{home}/.cache" if home else "/tmp")
        return environment.get(self.own_cache[0]) or os.path.join(caches, self.own_cache[1])


def _unprefixed(name: str) -> str:
    return name.removeprefix("NEO_").removeprefix("OCL_")


def _is_camel_case(name: str) -> bool:
    return name.isalnum() and name[0].isupper() and not name.isupper()


def _is_coded(name: str) -> bool:
    return name.startswith("CUDA_") and len(name) >= 13 and not name[5:].strip("0123456789abcdef")
