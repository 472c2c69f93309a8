"""What a door tells the core about a build, how the core reaches the driver, and the result."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from progcache.core.device import Device
from progcache.key import Key
from progcache.values import reasons
from progcache.values.answers import KernelAnswers
from progcache.values.entry import Entry
from progcache.values.request import BuildRequest
from progcache.values.verdict import Uncacheable, Verdict

P = TypeVar("P")  # a door's handle of a program
Keys = tuple[Key, ...]  # one for each device
# Given a request's keys, other requests whose entries serve as well.
Equivalents = Callable[[Keys], Iterable[BuildRequest]]

# The options that we may append to a build's own, in this order.
ARGUMENT_INFO_OPTION = "-cl-kernel-arg-info"
SALT = " -DPROGCACHE_HEADERS="
_UNIFORM = b"-cl-uniform-work-group-size"


class Build(NamedTuple):
    request: BuildRequest
    devices: tuple[Device, ...]
    alone: bool = False  # the context has this one device and no other
    input_keys: tuple[Sequence[Key | None], ...] = ()  # of a link: each input's, for each device
    loaded_inputs: tuple[tuple[int, BuildRequest], ...] = ()  # the hits among them, by place
    directory: str = ""  # the program's working directory, if it is not this process's
    local_options: bytes = b""  # the part of the options that belongs to one installation
    bypass: Verdict | None = None
    place: Hashable = None  # the context and its devices, for programs that were preloaded
    equivalents: Equivalents | None = None
    # The first release put the calling package into the key. It had no layer.
    may_be_keyed_by_caller: bool = True

    @property
    def options(self) -> bytes:
        request = self.request
        if request.argument_info and any(device.driver.hides_arguments for device in self.devices):
            return request.options + f" {ARGUMENT_INFO_OPTION}".encode()
        return request.options

    def keys(self, scan: bool = True) -> Keys:
        """Raises Uncacheable where no key would be sound."""
        if self.bypass and self.bypass.reason:
            raise Uncacheable(self.bypass.reason, self.bypass.detail)
        if self.request.step == "link" and self.request.executable:
            self._check_language()
        keys: list[Key] = []
        by_identity: dict[str, Key] = {}
        for place, device in enumerate(self.devices):
            inputs, identity = self.input_keys and self._inputs(place), device.identity
            if identity.digest not in by_identity:
                device.check(self.directory)
                by_identity[identity.digest] = Key.of(
                    self.request, identity, inputs or (), scan, self.directory
                )
            keys.append(by_identity[identity.digest])
        return tuple(keys)

    def _check_language(self) -> None:
        """Such a driver judges a link by its objects' options, and a binary by the link's own."""
        if any(device.driver.links_take_language for device in self.devices):
            of_objects = all(map(_allows_uneven_groups, _objects_in(self.request)))
            if of_objects != _allows_uneven_groups(self.request):
                cause = (
                    "the link and its objects differ in -cl-std, and a binary would follow the link"
                )
                raise Uncacheable(reasons.UNRESTORABLE, cause)

    def _inputs(self, place: int) -> list[Key]:
        inputs = [key for keys in self.input_keys if (key := keys[place])]
        if len(inputs) < len(self.input_keys):
            raise Uncacheable(reasons.FOREIGN_INPUT)
        return inputs


def _objects_in(request: BuildRequest) -> Iterator[BuildRequest]:
    for each in request.inputs:
        yield from _objects_in(each) if each.step == "link" else [each]


def _allows_uneven_groups(request: BuildRequest) -> bool:
    version = request.options.partition(b"-cl-std=CL")[2][:1]
    return version.isdigit() and version >= b"2" and _UNIFORM not in request.options


def as_keyed(request: BuildRequest, keys: Iterable[Key]) -> BuildRequest:
    """In the module under which it was found, so that a recipe leads to the same keys."""
    return next((request._replace(module=key.program["module"]) for key in keys), request)


class Result(Generic[P]):
    def __init__(
        self, program: P, verdict: Verdict, keys: Keys = (), entries: Sequence[Entry] = ()
    ) -> None:
        self.program = program
        self.verdict = verdict
        self.keys = keys  # none unless they are sound
        self.entries = entries  # that it was loaded from, less their binaries
        self.compile_seconds = 0.0
        self.seconds = 0.0

    @property
    def seconds_avoided(self) -> float:
        return max((entry.compile_seconds for entry in self.entries), default=0.0)


class Compiler(Protocol[P]):
    """The driver, for one build."""

    def compile(self, options: bytes) -> P:
        """From source. What it raises, such as the compiler's error, passes through the flow."""

    def compile_input(self, request: BuildRequest, options: bytes, inputs: Sequence[P]) -> P | None:
        """An object or a library for this link, from source. None if that fails."""

    def replace_input(self, place: int, program: P) -> None:
        """For the next `compile` of this link."""

    def load(self, binaries: Sequence[bytes], options: bytes) -> P | None:
        """From a binary for each device; None if the driver refuses."""

    def kernel_names(self, program: P) -> bytes | None:
        """Joined by ";". None if the driver cannot list them, as before OpenCL 1.2."""

    def options_read_back(self, program: P) -> bytes:
        """What the driver says that the program was built with."""

    def describe(self, program: P, kernel: bytes, arguments: bool) -> KernelAnswers | None:
        """For a program of one device, with its arguments or not; None if there is no such."""

    def log(self, program: P) -> bytes:
        """The build log of a program that has one device."""

    def binary(self, program: P) -> bytes:
        """The binary of a program that has one device. Empty if the driver gives none."""
