"""How the core reaches the driver, the worker, the log and whatever holds entries."""

from collections.abc import Collection, Sequence
from typing import Protocol

from progcache.core.build import P
from progcache.model.answers import KernelAnswers
from progcache.model.entry import Entry
from progcache.model.request import BuildRequest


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

    def export(self, program: P) -> tuple[bytes, bytes]:
        """The binary, empty if there is none, and the log of a program of one device."""


class Worker(Protocol):
    """Other processes, which finish entries and upload them."""

    @property
    def can_start(self) -> bool: ...

    def start(self, builds: bool, uploads: bool) -> None: ...

    def run_ahead(self, identity: str, keys: Sequence[str]) -> None:
        """Compiles the recipes of these keys, in their order, for the device of this identity."""

    def flush(self, keys: Collection[str], timeout: float | None) -> bool:
        """Waits for the keys' tasks; returns whether each is done or given up."""


class HoldsEntries(Protocol):
    def fetch(self, key: str) -> Entry | None:
        """Only an entry whose checksum holds: a damaged binary can poison a driver's own cache."""


class Log(Protocol):
    """The part of a `logging.Logger` that the core uses."""

    def isEnabledFor(self, level: int) -> bool: ...

    def log(
        self, level: int, text: str, /, *values: object, exc_info: BaseException | None = None
    ) -> None: ...
