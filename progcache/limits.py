"""Every bound on size, number and time. Real sources reach about 100 kB."""

import time

MIB = 1 << 20

SOURCE_BYTES = 8 * MIB  # also each header
ALL_HEADERS_BYTES = 32 * MIB
INCLUDE_DEPTH = 100
INCLUDES = 4096  # names looked for, in all files together
LINKS_IN_A_PATH = 40  # as Linux has it
MACRO_STEPS = 250_000  # tokens handled to expand the macros in all includes, over all definitions
MACROS = 20_000  # definitions, where they must be followed to find a name or a pasted word
MACRO_DEPTH = 64  # calls within the arguments of calls
REMEMBERED_HEADER_BYTES = MIB // 8  # up to which a process keeps a header's scan
LIKELY_INCLUDES_BYTES = MIB // 32  # into a source; one further down costs a lookup in vain
BINARY_BYTES = 256 * MIB

LOCK_WAIT_SECONDS = 45.0  # for another process or machine to compile the same program
STORE_WAIT_SECONDS = 2.0  # for SQLite's write lock, in a build
PATIENT_WAIT_SECONDS = 30.0  # for that lock or the shared store, where no build waits for us
BRIEF_WAIT_SECONDS = 0.02  # for that lock once it has been found held, and for a checkpoint
WINDOWS_FILE_SECONDS = 0.06  # to wait for a file that another process has open
ABANDONED_LOCK_SECONDS = 10.0  # before a killed holder's file is removed
LOCK_PULSE_SECONDS = 0.05  # between the signs of life of a lock's holder
LOCK_WATCH_SECONDS = 0.2  # that we look for such a sign ourselves, since clocks may be wrong
COMPILER_STOPPED_SECONDS = 1.0  # without one, before a build compiles for itself
STOPPED_SECONDS = 5.0  # and before a writer is given up, or a worker replaced
FIRST_PAUSE_SECONDS = 0.1  # before a shared store or a bundle that failed is tried again
LONGEST_PAUSE_SECONDS = 60.0  # up to which such pauses double
# For how long a key that gave no binary is a bypass, after one failure in a row, two, and so on.
FAILURE_MEMORY_SECONDS = (60.0, 600.0, 7200.0, 86400.0, 7 * 86400.0)
CLOCK_SLACK_SECONDS = 60.0  # a time that lies further in the future came from a wrong clock
SPARE_DESCRIPTORS = 64  # with fewer left, we keep none open beside the driver
REFUSALS = 2  # of a key's binaries in a row, after which they are given up
SLOW_BYPASS_SECONDS = 1.0  # from which a bypass gets a warning

STORE_BYTES = 1024 * MIB  # unless PROGCACHE_MAX_SIZE is set
JOURNAL_BYTES = MIB // 8  # before it is folded in; less under a small cap
LOG_BYTES = 4 * MIB  # SQLite's write-ahead log, likewise
SCAN_LISTS_BYTES = MIB // 2  # of the files that header scans looked for, likewise
LOG_INDEX_BYTES = 32 << 10  # SQLite's -shm file
EMPTY_DATABASE_BYTES = 96 << 10
BATCH_ROWS = 500
BATCH_BYTES = 8 * MIB
REMOVAL_ROWS = 100  # in one transaction, so that builds get their turn

REMOTE_SILENCE_SECONDS = 1.0  # before a build gives one request up
REMOTE_WAIT_SECONDS = 1.4  # lost in any minute; leaves room, within 2 s, for importing the client
REMOTE_MINUTE_SECONDS = 60.0
REMOTE_PROMPT_SECONDS = 0.25  # that an answer may take without counting as lost
REMOTE_STUCK_REQUESTS = 8  # that were given up and have not ended, before no more are sent
REMOTE_RETRY_SECONDS = (0.1, 0.3, 0.9)  # between the tries of an upload or a command's request
REDIRECTS = 5
REMOTE_TRANSFER_SECONDS = 45.0  # for one entry that keeps arriving
REMOTE_BYTES_A_SECOND = MIB // 32  # a link that is slower counts as silent
REMOTE_IDLE_SECONDS = 1.0  # before the connection is closed
REMOTE_CONNECT_SECONDS = 5
REMOTE_REQUESTS = 24  # at once, to an object store
AHEAD_BYTES = 16 * MIB  # fetched on a hint, and not yet asked for
AHEAD_SECONDS = 2.0  # that a build waits beside those transfers, before they are given up
OBJECT_BYTES = 2 * BINARY_BYTES + 16 * MIB
OBJECT_HEAD_BYTES = 8192
OBJECT_LABEL_CHARACTERS = 200  # of a module, name or device, so that the head has room
DRAFT_SECONDS = 86400.0  # before `remote purge` takes what a killed upload left in a folder
KEY_FILE_BYTES = MIB
SQLITE_PATH_BYTES = 504  # SQLite opens no file whose full path is longer
LEASE_SECONDS = 8.0  # renewed while its holder lives
TOUCH_SECONDS = 86400.0  # a shared entry's use is noted at most this often: reads stay reads
UPLOAD_RETRY_SECONDS = (1, 1, 2, 4, 8, 15, 30, 60, 60, 120)  # after these, a later build resumes

QUIET_SECONDS = 5.0  # without a new miss, before the worker takes up a running program's recipes
PUT_OFF_SECONDS = 60.0  # at most, for a program that keeps missing or computing
LOAD_SECONDS = 0.25  # over which the worker sees whether a program is at work
WORKER_START_SECONDS = 3.0  # for a new worker to take its lock
WORKER_STARTS = 3  # in a row that come to nothing, before flush gives up
WORKER_RETRY_SECONDS = (0.25, 1.0)  # before a child that was killed or stopped is started again
RESUME_SECONDS = 60.0  # between a program's looks for tasks that nobody serves
POLL_SECONDS = 0.03  # between looks at the tasks
CLOCK_STEP_SECONDS = 1.0  # a longer gap between two looks at a child means that we were frozen too
CLOCK_LEAST_SHARE = 0.05  # of real time, so that even a hung child's time runs out
WORKER_IDLE_SECONDS = 1.0
WORKER_SECONDS = 60.0
WARM_SECONDS = 600.0
WORKER_MEMORY_BYTES = 4096 * MIB
PARALLEL_BUILDS = 8  # of `submit`, and of `progcache warm` unless --jobs is given
AHEAD_MEMORY_BYTES = 1024 * MIB  # that must be free for each process that runs ahead
PROBE_SECONDS = 180.0  # for each of doctor's trials
DOCTOR_WAIT_SECONDS = 10.0  # and for the shared store
DOCTOR_SIGNATURES = 8  # entries of it whose signatures are tried

# The layer is compiled with these.
LAYER_MESSAGE_BYTES = 1024 * MIB
LAYER_PULSE_SECONDS = 1.0  # between the signs of life of a helper at work
LAYER_SILENCE_SECONDS = 5.0  # for one of them
LAYER_STOPPED_SECONDS = 0.5  # for a helper that we see to be stopped
LAYER_WAIT_SECONDS = 120.0  # for a helper that gives nothing else
LAYER_FIRST_PAUSE_SECONDS = 1.0  # before a helper that failed twice is started again
LAYER_LONGEST_PAUSE_SECONDS = 600.0
LAYER_SPARE_DESCRIPTORS = SPARE_DESCRIPTORS

READY_PROGRAMS = 256
READY_SECONDS = 300.0
GIVE_WAY_SECONDS = 5.0  # that `Cache.warm` waits for the app's own builds, before each of its own

USED_TOGETHER = 256  # entries that count as one program's
USED_TOGETHER_SECONDS = 30.0  # at most, between two of them

HISTORY_EVENTS = 500
HISTORY_REMOVALS = 2000
SHOWN_EVENTS = 20
SHOWN_DIFF_LINES = 12
KEPT_HEADERS_BYTES = MIB // 8  # with a recipe, to show how they have changed
COMPARED_ENTRIES = 32  # of a program's name, to explain a miss
NEVER_HITS_RUNS = 3  # with a new text in each, before `explain` names a program


class Backoff:
    """A pause that doubles with each failure in a row."""

    def __init__(self, first_seconds: float = FIRST_PAUSE_SECONDS) -> None:
        self._first_seconds = first_seconds
        self.failures, self._until, self._next_seconds = 0, 0.0, first_seconds

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._until

    def fail(self) -> None:
        self._until = time.monotonic() + self._next_seconds
        self._next_seconds = min(2 * self._next_seconds, LONGEST_PAUSE_SECONDS)
        self.failures += 1

    def reset(self) -> None:
        self.failures, self._until, self._next_seconds = 0, 0.0, self._first_seconds


class Budget:
    """How a store's size cap is shared among its files, in bytes."""

    def __init__(self, max_size: int) -> None:
        self.journal = min(max_size // 64, JOURNAL_BYTES)
        self.log = min(max_size // 8, LOG_BYTES)
        self.scans = min(max_size // 64, SCAN_LISTS_BYTES)
        self.database = max_size - self.log - 3 * self.journal - self.scans - LOG_INDEX_BYTES
        self.record = self.database - EMPTY_DATABASE_BYTES  # the room for one entry at most
