"""What became of a build, and the names for why. Every output uses these names."""

from enum import Enum
from typing import Literal, NamedTuple

Status = Literal["hit", "miss", "bypass"]


class Reason(Enum):
    meaning: str

    def __new__(cls, name: str, meaning: str = "") -> "Reason":
        reason = object.__new__(cls)
        reason._value_ = name
        reason.meaning = meaning
        return reason

    def miss(self, detail: str = "") -> "Verdict":
        return Verdict("miss", self, detail or self.meaning)

    def bypass(self, detail: str = "") -> "Verdict":
        return Verdict("bypass", self, detail or self.meaning)

    # Misses
    FIRST_SEEN = "first-seen", "first seen"
    SOURCE_CHANGED = "source-changed", "source changed"
    HEADER_CHANGED = "header-changed", "a header changed"
    OPTIONS_CHANGED = "options-changed", "the options changed"
    DRIVER_CHANGED = "driver-changed", "the driver or device changed"
    VARIABLE_CHANGED = "variable-changed", "a driver variable changed"
    EVICTED = "evicted", "evicted"
    PURGED = "purged", "purged"
    PENDING = "pending", "the worker has not stored its binary yet"
    DAMAGED_ENTRY = "damaged-entry", "the entry was damaged"
    DAMAGED_STORE = "damaged-store", "the store was damaged"
    REFUSED = "refused", "the driver refused the stored binary"
    READ_ONLY = "read-only", "not stored, and the store is read-only"
    UNSIGNED = "unsigned", "the entry from outside is not signed"
    BAD_SIGNATURE = "bad-signature", "no trusted key signed the entry from outside"

    # No sound key
    COMPUTED_INCLUDE = "computed-include", "the files that it includes cannot be known"
    CLOCK = "clock", "the result depends on the clock"
    OPAQUE_OPTION = "opaque-option", "an option may make the compiler read unknown files"
    OPAQUE_SETTING = "opaque-setting", "a variable or file may make the driver read unknown files"
    UNKNOWN_DRIVER = "unknown-driver", "the driver, or its build, is not known"
    UNREADABLE_HEADER = "unreadable-header", "a header is not a readable, regular file"
    OVER_LIMIT = "over-limit", "the source or its headers are past a limit"
    VARIABLE_UNSETTLED = "variable-unsettled", "a driver variable changed inside the process"
    FOREIGN_INPUT = "foreign-input", "an input of the link has no key"

    # Not ours to cache
    DISABLED = "disabled", "caching is turned off"
    PASS_THROUGH = "pass-through", "binaries and built-in kernels have nothing to compile"
    BINARY_IS_SOURCE = "binary-is-source", "the driver's binary is only the source again"
    HANDLE_IN_USE = "handle-in-use", "the program's handle was in use before this build"

    # No binary to keep
    INPUT_CHANGED = "input-changed", "a header changed before the binary was stored"
    HEADERS_VANISHED = "headers-vanished", "its headers were gone when the worker came"
    DEVICE_MISSING = "device-missing", "the worker did not find the device"
    DEVICE_EXCLUSIVE = "device-exclusive", "the GPU admits one process, so only `warm` may use it"
    WORKER_FAILED = "worker-failed", "the worker could not build it"
    TOO_LARGE = "too-large", "the entry is too large to keep"
    NO_BINARY = "no-binary", "the driver gave no binary"
    KEEPS_REFUSING = "keeps-refusing", "the driver refuses its own binary"
    UNRESTORABLE = "unrestorable", "the loaded binary differs from a source build"
    WORKER_TIMEOUT = "worker-timeout", "the driver did not give a binary in time"
    WORKER_MEMORY = "worker-memory", "the driver needed too much memory to give a binary"
    WORKER_CRASH = "worker-crash", "the driver crashed when asked for the binary"

    # No usable store
    STORE_UNUSABLE = "store-unusable", "the store cannot be used"
    STORE_BUSY = "store-busy", "another process holds the store's write lock"
    STORE_TOO_NEW = "store-too-new", "the store needs a later release of progcache"
    STORE_UNTRUSTED = "store-untrusted", "another user controls the store"
    BAD_BUNDLE = "bad-bundle", "a bundle cannot be read"
    REMOTE_DOWN = "remote-down", "the shared store cannot be used"
    INTERNAL_ERROR = "internal-error", "progcache or one of its libraries failed"


# Trying again would end the same way, so later builds are bypasses.
LASTING = frozenset(
    {
        Reason.NO_BINARY,
        Reason.KEEPS_REFUSING,
        Reason.UNRESTORABLE,
        Reason.WORKER_TIMEOUT,
        Reason.WORKER_MEMORY,
        Reason.WORKER_CRASH,
    }
)


class Verdict(NamedTuple):
    """What became of a build and, unless it is a hit, why."""

    status: Status
    reason: Reason | None = None
    detail: str = ""
    nearest: str | None = None  # the stored key that it was compared with

    @property
    def reason_name(self) -> str:
        return str(self.reason.value) if self.reason else ""


HIT = Verdict("hit")


class Outcome(NamedTuple):
    """What users see of a verdict."""

    status: Status
    reason: str | None
    seconds: float
