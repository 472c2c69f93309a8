"""A device: its driver, its identity in keys, and the variables and files that steer its builds."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from progcache import drivers
from progcache.drivers import Driver
from progcache.key.driver_build import Loaded, build_of
from progcache.key.identity import Identity, Includes, host_cpu
from progcache.system.environment import Start, without_our_layer
from progcache.system.files import content_of
from progcache.unpatched import os
from progcache.values import reasons
from progcache.values.entry import digest
from progcache.values.verdict import Uncacheable

_CPU, _GPU = 2, 4
_QUOTES = "'\""  # a Docker env file keeps them in a value


class DeviceAnswers(NamedTuple):
    """What a device says of itself. Each field is named after its query, and None if unanswered.

    The list is fixed, because PoCL answers some other queries with changing garbage. Compute units
    and global memory are left out, so that sub-devices and differently sized nodes share entries.
    The vendor's id is left out because PoCL 3 adds the device's index to it.
    """

    platform_name: str
    platform_version: str
    name: str
    vendor: str
    version: str
    opencl_c_version: str | None
    driver_version: str
    extensions: str
    ip_version: int | None
    # The remaining fields are the limits that a compiler sees.
    type: int
    profile: str | None
    address_bits: int | None
    endian_little: int | None
    image_support: int | None
    max_work_group_size: int | None
    max_work_item_sizes: tuple[int, ...] | None
    local_mem_size: int | None
    max_parameter_size: int | None
    single_fp_config: int | None
    double_fp_config: int | None


class Device:
    def __init__(
        self,
        answers: DeviceAnswers,
        loaded: Loaded,
        at_start: Start,
        now: Callable[[], dict[str, str]],
    ) -> None:
        driver = drivers.driver_in(loaded.library, answers.platform_name)
        if driver is drivers.MESA and not answers.type & _CPU:
            driver = drivers.MESA_ON_A_GPU
        self.driver = driver
        self.steering = steering = Steering(driver, answers.platform_name, loaded, at_start, now)
        self.driver_build = build_of(driver, loaded, at_start.variables.get("LD_LIBRARY_PATH", ""))
        fields = {
            "platform": answers.platform_name,
            "platform version": answers.platform_version,
            "device": answers.name,
            "vendor": answers.vendor,
            "device version": answers.version,
            "language": _written(answers.opencl_c_version),
            "driver": answers.driver_version,
            "extensions": digest(*sorted(answers.extensions.encode().split()))[:16],
            "limits": " ".join(map(_written, answers[answers._fields.index("type") :])),
        }
        if answers.type & _CPU:
            fields["CPU flags"] = host_cpu()
        kind = "cpu" if answers.type & _CPU else "gpu" if answers.type & _GPU else "accelerator"
        own_headers = tuple(path for path in self.driver_build.own_files if path.endswith(".h"))
        own_folders = []
        if driver.searches_own_folders:
            own_folders = sorted({*map(os.path.dirname, own_headers)})
        includes = Includes(
            (*steering.include_dirs, *own_folders), own_headers, driver.implicit_headers
        )
        if answers.ip_version is not None:
            fields["IP version"] = f"{answers.ip_version:#x}"
        identity = Identity.of(
            f"{driver.family} {kind}",
            fields | steering.ingredients,
            steering.variables,
            steering.extra_options,
            includes,
        )
        self.identity = identity._replace(fields=drivers.masked(identity.fields, drivers.VARIABLE))

    def check(self, directory: str) -> None:
        """Raises Uncacheable if no build in this working directory can have a sound key."""
        if self.driver.binary_is_source:
            raise Uncacheable(reasons.BINARY_IS_SOURCE)
        self.steering.check(directory)

    def is_allowed(self, other_drivers: tuple[str, ...]) -> bool:
        """A driver without a row is allowed only if that setting names its platform."""
        if self.driver is not drivers.UNKNOWN:
            return True
        platform = self.identity.fields["platform"]  # it may hold a comma itself
        return _between_commas(platform) in _between_commas(",".join(other_drivers))

    def check_is_allowed(self, other_drivers: tuple[str, ...]) -> None:
        if not self.is_allowed(other_drivers):
            platform = self.identity.fields["platform"]
            named = f", and the setting other_drivers names only {list(other_drivers)}"
            raise Uncacheable(
                reasons.UNKNOWN_DRIVER,
                f"it is not known which variables and files the driver of {platform!r} reads"
                f"{named if other_drivers else ''}; `progcache doctor` tries caching on it",
            )


def _between_commas(names: str) -> str:
    return (
        "".join([f",{name.strip().strip(_QUOTES)}" for name in names.casefold().split(",")]) + ","
    )


def _written(answer: str | int | Sequence[int] | None) -> str:
    if answer is None:
        return "None"
    if isinstance(answer, str):
        return answer
    return f"{answer:d}" if isinstance(answer, int) else f"[{', '.join(map(_written, answer))}]"


class Steering:
    """The environment variables and settings files that may change what a driver compiles."""

    def __init__(
        self,
        driver: Driver,
        platform: str,
        loaded: Loaded,
        at_start: Start,
        now: Callable[[], dict[str, str]],
    ) -> None:
        """Calling `now` updates `at_start.changed` and returns the program's current variables."""
        self._driver, self._at_start, self._now = driver, at_start, now
        self._is_in_library = partial(_is_in_library, loaded.library)
        self.variables = driver.code_variables(at_start.variables, self._is_in_library)
        self.include_dirs = driver.include_dirs(at_start.variables)
        self.library = loaded.library
        added = (self.variables.get(name, "") for name in driver.option_variables.split())
        self.extra_options = os.fsencode(" ".join(added).strip())
        self.files = self._settings_files(loaded)
        self._opaque = self._opaque_setting()
        was_loaded = os.fsencode(loaded.library) in at_start.memory_map
        self._judged = set(at_start.earlier if was_loaded else ())
        self._unsettled = self._first_that_counts(self._judged)
        self._usual = at_start.variables  # the latest variables that moved no folder of headers
        # A driver chooses such folders as it starts, or else anew for each build.
        early = self._judged | at_start.changed_before_start_of(platform)
        self._unsettled = self._unsettled or self._first_that_moves_headers(early)

    @property
    def loader_variables(self) -> dict[str, str]:
        variables = self._driver.loader_variables(self._at_start.variables | self._now())
        return without_our_layer(variables) | {drivers.LIBRARY_VARIABLE: self.library}

    @property
    def own_cache(self) -> str:
        return self._driver.own_cache_folder(self._at_start.variables)

    @property
    def may_delete_loaded_code(self) -> bool:
        """Whether this may be PoCL with its cache off. See `pocl.in_a_folder_of_its_own`."""
        start, switch = self._at_start, "POCL_KERNEL_CACHE"
        is_on = start.variables.get(switch, "1").startswith("1")
        is_settled = switch not in start.changed and switch not in start.earlier
        return self._driver is drivers.POCL and not (is_on and is_settled)

    def check(self, directory: str) -> None:
        """Raises Uncacheable unless we know what steers a build in this working directory."""
        now = self._now()
        if changed := self._at_start.changed - self._judged:
            if first := self._first_that_counts(changed):
                self._unsettled = first
            self._judged |= changed
        if now != self._usual and self._driver.include_dirs(now) == self.include_dirs:
            self._usual = now
        if self._unsettled or now != self._usual:
            name = self._unsettled or self._first_that_moves_headers(self._at_start.changed)
            cause = f"{name or 'a variable'} changed after the driver may have read it"
            raise Uncacheable(reasons.VARIABLE_UNSETTLED, cause)
        opaque = self._opaque
        for path in self._driver.opaque_files:
            if os.path.exists(os.path.join(directory, path)):
                opaque = path
                self._opaque = path if os.path.isabs(path) else self._opaque  # the driver keeps it
        if opaque:
            raise Uncacheable(
                reasons.OPAQUE_SETTING, f"{opaque} may make the driver read other files"
            )

    def _first_that_counts(self, changed: set[str]) -> str:
        """Names a changed variable or file that the driver may read, or returns "" if none is."""
        driver = self._driver
        if files := changed.intersection(driver.settings_files):
            return f"{min(files)} in the working directory"
        variables = self._at_start.variables | dict.fromkeys(changed, "\0")
        if names := changed.intersection(driver.code_variables(variables, self._is_in_library)):
            return min(names)
        return ""

    def _first_that_moves_headers(self, changed: set[str]) -> str:
        for name in sorted(changed):
            other = self._at_start.variables | {name: "\0"}
            if self._driver.include_dirs(other) != self.include_dirs:
                return name
        return ""

    def _settings_files(self, loaded: Loaded) -> dict[str, bytes]:
        """The settings files by ingredient name. The driver's own counts only if it was edited."""
        driver, files = self._driver, {}
        for name in driver.settings_files:
            if name in self._at_start.settings:
                files[f"file {name} in the working directory"] = self._at_start.settings[name]
            beside = content_of(os.path.join(os.path.dirname(loaded.library), name))
            harmless = tuple(name + b"=" for name in driver.harmless.encode().split())
            if changed := [
                line
                for line in _settings_lines(beside)
                if not line.endswith(driver.default_settings) and not line.startswith(harmless)
            ]:
                files[f"file {name} beside the driver"] = b"\n".join(changed)
        return files

    def _opaque_setting(self) -> str:
        opaque, devices = self._driver.opaque_variables.split(), "POCL_DEVICES"
        if self._driver is drivers.POCL and "remote" in self._at_start.variables.get(devices, ""):
            return devices  # a server compiles for such a device, with files of its own
        for name, value in self.variables.items():
            names_a_file = os.sep in value and not name.startswith(self._driver.addresses)
            # Newer Intel drivers also accept each name with a prefix, so only the end is compared.
            if name.endswith(tuple(opaque)) or (names_a_file and not drivers.is_known(name)):
                return name
        for file, content in self.files.items():
            names = (*opaque, *self._driver.option_variables.split())
            lines = b" ".join(_settings_lines(content))
            if name := next((name for name in names if name.encode() in lines), ""):
                return f"{name} in the {file}"
        return ""

    @property
    def ingredients(self) -> dict[str, str]:
        return {name: digest(content)[:16] for name, content in self.files.items()}


@lru_cache(maxsize=1024)
def _is_in_library(path: str, name: str) -> bool:
    return os.fsencode(name) + b"\0" in content_of(path)


def _settings_lines(content: bytes) -> list[bytes]:
    """The lines without their spaces and tabs, leaving out comments and empty lines."""
    lines = content.translate(None, b" \t").splitlines()
    return [line for line in lines if line and not line.startswith(b"#")]
