"""The reasons why a build is not a hit. Every output uses these names."""

from progcache.values.verdict import Reason

# Misses
FIRST_SEEN = Reason("first-seen", "first seen")
SOURCE_CHANGED = Reason("source-changed", "source changed")
HEADER_CHANGED = Reason("header-changed", "a header changed")
OPTIONS_CHANGED = Reason("options-changed", "the options changed")
DRIVER_CHANGED = Reason("driver-changed", "the driver or device changed")
VARIABLE_CHANGED = Reason("variable-changed", "a driver variable changed")
OLD_ENTRY = Reason("old-entry", "an earlier release of progcache stored it, and it may be wrong")
EVICTED = Reason("evicted", "evicted")
PURGED = Reason("purged", "purged")
PENDING = Reason("pending", "its binary is not stored yet")
DAMAGED_ENTRY = Reason("damaged-entry", "the entry was damaged")
DAMAGED_STORE = Reason("damaged-store", "the store was damaged")
REFUSED = Reason("refused", "the driver refused the stored binary")
READ_ONLY = Reason("read-only", "not stored, and the store is read-only")
FULL_BINARY = Reason(
    "full-binary", "the program asked for its binary, and only a quick one was stored"
)
UNSIGNED = Reason("unsigned", "the entry was not built here, and is not signed")
BAD_SIGNATURE = Reason("bad-signature", "the entry was not signed by a trusted key")

# Bypasses because no key could cover all that the compiler reads
COMPUTED_INCLUDE = Reason("computed-include", "the files that it includes cannot be known")
CLOCK = Reason("clock", "the result depends on the clock")
OPAQUE_OPTION = Reason("opaque-option", "an option may make the compiler read unknown files")
OPAQUE_SETTING = Reason(
    "opaque-setting", "a variable or file may make the driver read unknown files"
)
UNKNOWN_DRIVER = Reason("unknown-driver", "the driver, or its build, is not known")
UNTRIED = Reason("untried", "such a program is not known to work from this driver's binary")
UNREADABLE_HEADER = Reason("unreadable-header", "a header is not a readable, regular file")
OVER_LIMIT = Reason("over-limit", "the source or its headers exceed a size or count limit")
VARIABLE_UNSETTLED = Reason("variable-unsettled", "a driver variable changed inside the process")
FOREIGN_INPUT = Reason("foreign-input", "an input of the link has no key")

# Bypasses because the build is not one that progcache caches
DISABLED = Reason("disabled", "caching is turned off")
EXCLUDED = Reason("excluded", "the setting `exclude` names it")
PASS_THROUGH = Reason("pass-through", "there was nothing to compile")
OWN_BINARY = Reason("own-binary", "the program loaded a binary of its own, and gave no source")
BUILD_FAILED = Reason("build-failed", "the driver refused the source or the options")
UNSEEN = Reason("unseen", "progcache could not follow how the program was made or built")
BINARY_IS_SOURCE = Reason("binary-is-source", "the driver's binary is only the source again")
HANDLE_IN_USE = Reason("handle-in-use", "the program's handle was in use before this build")

# No binary could be stored
INPUT_CHANGED = Reason("input-changed", "a header changed before the binary was stored")
HEADERS_VANISHED = Reason("headers-vanished", "its headers were gone when the worker came")
DEVICE_MISSING = Reason("device-missing", "the worker did not find the device")
DEVICE_EXCLUSIVE = Reason(
    "device-exclusive", "the GPU admits one process at a time; run `progcache warm`"
)
WORKER_FAILED = Reason("worker-failed", "the worker could not build the program")
TOO_LARGE = Reason("too-large", "the entry is too large to keep")
NO_BINARY = Reason("no-binary", "the driver gave no binary")
KEEPS_REFUSING = Reason("keeps-refusing", "the driver refuses its own binary")
UNRESTORABLE = Reason("unrestorable", "the loaded binary differs from a source build")
WORKER_TIMEOUT = Reason("worker-timeout", "the driver did not give a binary in time")
WORKER_MEMORY = Reason("worker-memory", "the driver needed too much memory to give a binary")
WORKER_CRASH = Reason("worker-crash", "the driver crashed when asked for the binary")

# A store or a bundle cannot be used
STORE_UNUSABLE = Reason("store-unusable", "the store cannot be used")
STORE_BUSY = Reason("store-busy", "another process holds the store's write lock")
STORE_TOO_NEW = Reason("store-too-new", "the store needs a later release of progcache")
STORE_UNTRUSTED = Reason("store-untrusted", "another user controls the store")
BAD_BUNDLE = Reason("bad-bundle", "a bundle cannot be read")
REMOTE_DOWN = Reason("remote-down", "the shared store cannot be used")
INTERNAL_ERROR = Reason("internal-error", "progcache or one of its libraries failed")

NOTHING_TO_COMPILE = (PASS_THROUGH, OWN_BINARY)
# No cache could spare these builds a compile, so `--require-hits` lets them pass.
NOTHING_TO_CACHE = (*NOTHING_TO_COMPILE, BUILD_FAILED)

# After a build with one of these reasons, we write nothing into the store's folder.
HANDS_OFF = (DISABLED, STORE_TOO_NEW, STORE_UNTRUSTED)

BY_NAME = {each.name: each for each in list(globals().values()) if isinstance(each, Reason)}

# Trying again would fail in the same way, so builds of that key are bypasses for a while.
LASTING = frozenset(
    {
        NO_BINARY,
        KEEPS_REFUSING,
        UNRESTORABLE,
        WORKER_TIMEOUT,
        WORKER_MEMORY,
        WORKER_CRASH,
    }
)
