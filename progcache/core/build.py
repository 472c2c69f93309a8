"""The interface between the core and a door, which is the hook, the layer or the `Cache` API.

A door describes a `Build`, supplies a `Compiler` that calls the driver, and gets a `Result`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from progcache.drivers import Driver
from progcache.key import Key
from progcache.key.device import Device
from progcache.values import reasons
from progcache.values.answers import KernelAnswers
from progcache.values.entry import Entry
from progcache.values.request import BuildRequest, Site, is_excluded
from progcache.values.verdict import Place, Uncacheable, Verdict

P = TypeVar("P")  # a door's handle of a program
Keys = tuple[Key, ...]  # one for each device

# progcache may append these two options to a build's own, in this order.
ARGUMENT_INFO_OPTION = "-cl-kernel-arg-info"
SALT = " -DPROGCACHE_HEADERS="  # with a digest, keeps a driver's own cache from a stale result


class Build(NamedTuple):
    request: BuildRequest
    devices: tuple[Device, ...]
    alone: bool = False  # the context has this one device and no other
    input_keys: tuple[Sequence[Key | None], ...] = ()  # a link's inputs' keys, by input and device
    loaded_inputs: tuple[tuple[int, BuildRequest], ...] = ()  # inputs that were hits, with indexes
    directory: str = ""  # the program's working directory, if it is not this process's
    local_options: bytes = b""  # the options that pyopencl adds for one installation
    bypass: Verdict | None = None
    handles: tuple[int, ...] = ()  # of the context and then the devices, to find a ready program
    site: Site = Site()
    exclude: tuple[str, ...] = ()  # the patterns of that setting
    other_drivers: tuple[str, ...] | None = None  # that setting; None allows every driver

    @property
    def options(self) -> bytes:
        request = self.request
        if request.argument_info and any(device.driver.hides_arguments for device in self.devices):
            return request.options + f" {ARGUMENT_INFO_OPTION}".encode()
        return request.options

    def keys(self, with_scan: bool = True) -> Keys:
        """Returns a key for each device. Raises Uncacheable if no key would be sound."""
        self.check_name(b"")
        if self.bypass and self.bypass.reason:
            raise Uncacheable(self.bypass.reason, self.bypass.detail)
        keys: list[Key] = []
        by_identity: dict[str, Key] = {}
        for index, device in enumerate(self.devices):
            if self.other_drivers is not None:
                device.check_is_allowed(self.other_drivers)
            _check_tried(self.request, device.driver)
            inputs, identity = self._inputs(index), device.identity
            if identity.digest not in by_identity:
                device.check(self.directory)
                by_identity[identity.digest] = Key.of(
                    self.request, identity, inputs, with_scan, self.directory
                )
            keys.append(by_identity[identity.digest])
        return tuple(keys)

    def check_name(self, kernels: bytes) -> None:
        """Raises Uncacheable if it is excluded. Until its kernels are known, a name is a guess."""
        if self.exclude and is_excluded(self.exclude, self.request.label_given(kernels)):
            raise Uncacheable(reasons.EXCLUDED)

    def keys_without_scan(self, scan_lists: Callable[[bytes], bytes | None]) -> Keys:
        """The keys as the last scan left them, if every file that it tried is still the same.

        Otherwise they are the keys of a source that looks for no file. See `Key.of`.
        """
        keys = self.keys(with_scan=False)
        return tuple(key.recalled(self.request, scan_lists, self.directory) or key for key in keys)

    def keys_like(self, digests: Sequence[str]) -> Keys:
        """Like `keys`, but takes the key beside each one if that is among `digests`."""
        pairs = zip(self.keys(), self.devices, strict=True)
        both = ((key, key.beside(device.driver_build.known_digest)) for key, device in pairs)
        return tuple(beside if beside.digest in digests else key for key, beside in both)

    def _inputs(self, index: int) -> list[Key]:
        inputs = [key for keys in self.input_keys if (key := keys[index])]
        if len(inputs) < len(self.input_keys):
            raise Uncacheable(reasons.FOREIGN_INPUT)
        return inputs


def _check_tried(request: BuildRequest, driver: Driver) -> None:
    """Program-scope variables show only after the compile, in `Compilation.check`."""
    if request.step != "build" and "links" not in driver.tried:
        untried = "objects and links"
    elif request.kind in ("spir", "spirv") and "il" not in driver.tried:
        untried = "SPIR and SPIR-V"
    elif request.constants and "constants" not in driver.tried:
        untried = "specialization constants"
    else:
        return
    raise Uncacheable(reasons.UNTRIED, f"{untried} are not cached on this driver")


def for_devices(request: BuildRequest, devices: Iterable[Device]) -> BuildRequest:
    """Some drivers describe a kernel's arguments if the options are NULL, but not if they are "".

    On those, the request gets the option that asks for the same thing, and so a key of its own.
    """
    if not request.null_options or not request.executable:
        return request
    null_counts = any(device.driver.null_options_show_arguments for device in devices)
    return request._replace(options=ARGUMENT_INFO_OPTION.encode() if null_counts else b"")


class Result(Generic[P]):
    def __init__(
        self, program: P, verdict: Verdict, keys: Keys = (), entries: Sequence[Entry] = ()
    ) -> None:
        self.program = program
        self.verdict = verdict
        self.keys = keys  # empty if the build has no sound key
        self.entries = entries  # the entries that a hit was loaded from, without their binaries
        self.kernels = entries[0].kernels if entries else b""  # names joined by ";", if known
        self.found_in: Place | None = None
        self.compile_seconds = 0.0
        self.seconds = 0.0
        self.is_reported = False  # the door itself has told `progcache run` of the build

    @property
    def first_compile_seconds(self) -> float:
        """How long the program of a hit took to compile when it was stored."""
        return max((entry.compile_seconds for entry in self.entries), default=0.0)


# Stores a held program's binary. Its arguments describe the build as things stand at that time.
Finish = Callable[[Build, "Compiler[P]", P], None]


class Held(Protocol):
    """A reference of our own to a program, and its `Finish`."""

    def is_released(self) -> bool:
        """Whether nothing else refers to the program: no user, no kernel and no queued launch."""

    def finish(self, let_go: bool) -> None: ...

    @staticmethod
    def are_at_rest(held: "Sequence[Held]") -> bool:
        """Whether every launch of these programs' kernels has ended, or does so in a moment."""


class Compiler(Protocol[P]):
    """The calls into the driver that one build needs."""

    failure: type[Exception]  # what `compile` raises when the driver refuses the build

    def compile(self, options: bytes) -> P:
        """Builds from source. Its exceptions, such as a compile error, reach the build's caller."""

    def compile_input(self, request: BuildRequest, options: bytes, inputs: Sequence[P]) -> P | None:
        """Builds another program from source, such as a link's input. Returns None on failure."""

    def replace_input(self, index: int, program: P) -> None:
        """Makes the next `compile` of this link use `program` as its input at index `index`."""

    def load(
        self, binaries: Sequence[bytes], options: bytes, hit: Result[Any] | None = None
    ) -> P | None:
        """Loads one binary for each device. Returns None if the driver refuses them.

        `hit` is the build's result if they load, so that a door can prepare for it meanwhile.
        """

    def kernel_names(self, program: P) -> bytes | None:
        """The names, joined by ";". None if the driver cannot list them, as before OpenCL 1.2."""

    def is_without_kernels(self, program: P) -> bool:
        """Ask this before `kernel_names`, which NVIDIA's driver does not survive if it is true."""

    def options_read_back(self, program: P) -> bytes:
        """The program's build options, as the driver reports them."""

    def describe(self, program: P, kernel: bytes, driver: Driver | None) -> KernelAnswers | None:
        """The answers about a kernel of a one-device program. None if it has no such kernel.

        Given the `driver`, it also asks about the kernel's arguments.
        """

    def may_have_variables(self, program: P, request: BuildRequest, on: Device, index: int) -> bool:
        """Whether it may have program-scope variables on this device, whose index is `index`."""

    def log(self, program: P) -> bytes:
        """The build log of a program that has one device."""

    def binary(self, program: P, quick: bool) -> bytes:
        """The binary of a program that has one device. Empty if the driver gives none."""

    def has_quick_export(self) -> bool:
        """Whether this PoCL can be kept from compiling every kernel for a binary."""

    def has_room(self, size: int) -> bool:
        """Whether the limits of the driver's process leave room for that many more bytes."""

    def hold(self, program: P, finish: Finish[P]) -> Held | None:
        """Keeps the program until `finish` is called. Returns None if the door will call it."""
