"""Every limit on size, number and time, with a growing pause and the split of a store's size."""

from progcache.unpatched import time

MIB = 1 << 20

SOURCE_BYTES = 8 * MIB  # the largest source or header; real ones reach about 100 kB
ALL_HEADERS_BYTES = 32 * MIB  # the most that a source and all its headers may add up to
INCLUDE_DEPTH = 100
INCLUDES = 4096  # the most header names looked for, in all of a program's files together
LINKS_IN_A_PATH = 40  # the most symbolic links followed in one path, as on Linux
MACRO_STEPS = 250_000  # the most tokens handled while expanding all of a program's includes
MACROS = 20_000  # the most #defines, if the scan must follow them for a name or a pasted word
MACRO_DEPTH = 64  # how deep macro calls may nest in the arguments of other calls
REMEMBERED_HEADER_BYTES = MIB // 8  # a process remembers the scan of a header below this size
BINARY_BYTES = 256 * MIB  # the largest binary that is stored

LOCK_WAIT_SECONDS = 45.0  # a build's wait while another process or machine compiles its program
STORE_WAIT_SECONDS = 2.0  # a build's wait for SQLite's write lock
PATIENT_WAIT_SECONDS = 30.0  # the wait for the write lock or an upload, if no build is held up
BRIEF_WAIT_SECONDS = 0.02  # the wait for a write lock already found busy, or for a checkpoint
WINDOWS_FILE_SECONDS = 0.06  # the wait on Windows for a file that another process has open
FIRST_POLL_SECONDS = 0.002  # the first pause between two tries of a lock or a file that is in use
LONGEST_POLL_SECONDS = 0.05  # those pauses grow up to this
ABANDONED_LOCK_SECONDS = 10.0  # the age at which a killed process's lock file is removed
LOCK_PULSE_SECONDS = 0.05  # how often a lock's holder touches the file, to show that it runs
LOCK_WATCH_SECONDS = 0.2  # how long a lock file that looks old is watched, as clocks may be wrong
COMPILER_STOPPED_SECONDS = 1.0  # a build stops waiting for a key's lock untouched for this long
STOPPED_SECONDS = 5.0  # a writer or worker that is stopped for this long is given up or replaced
FIRST_PAUSE_SECONDS = 0.1  # the first pause before a failed shared store or bundle is tried again
LONGEST_PAUSE_SECONDS = 60.0  # the pause after a failure doubles each time, up to this
# How long a key that gave no binary stays a bypass, after one failure, two in a row, and so on.
FAILURE_MEMORY_SECONDS = (60.0, 600.0, 7200.0, 86400.0, 7 * 86400.0)
CLOCK_SLACK_SECONDS = 60.0  # a stored time further in the future than this is from a wrong clock
SPARE_DESCRIPTORS = 64  # with fewer file descriptors left, progcache keeps none open
USUAL_DESCRIPTORS = 1024  # how many descriptors are searched for SQLite's where /proc is missing
SPARE_MEMORY_BYTES = 128 * MIB  # with less room under its limits, a process is given no extra work
REFUSALS = 2  # a key is given up when the driver has refused this many of its binaries in a row
SLOW_BYPASS_SECONDS = 1.0  # a bypass that compiles for this long gets a warning

STORE_BYTES = 1024 * MIB  # the store's size cap, unless PROGCACHE_MAX_SIZE is set
JOURNAL_BYTES = MIB // 8  # a larger journal is folded into the database; less in a small store
LOG_BYTES = 4 * MIB  # the room for SQLite's write-ahead log; less in a small store
SCAN_LISTS_BYTES = MIB // 2  # the room for header scans' file lists; less in a small store
LOG_INDEX_BYTES = 32 << 10  # the room for SQLite's -shm file
EMPTY_DATABASE_BYTES = 108 << 10
BATCH_ROWS = 500  # the most rows that are read, written or removed in one batch
BATCH_BYTES = 8 * MIB  # a batch of entries is cut off at about this size
BUNDLE_CACHE_BYTES = 24 * MIB  # the memory in which SQLite keeps the indexes of a new bundle

REMOTE_SILENCE_SECONDS = 1.0  # a build gives up a shared store request silent for this long
REMOTE_WAIT_SECONDS = 1.4  # time builds may lose a minute; under 2 s with the client's import
REMOTE_MINUTE_SECONDS = 60.0  # the window in which time lost to the shared store is added up
REMOTE_PROMPT_SECONDS = 0.25  # a shared store's answer within this time counts as no time lost
REMOTE_STUCK_REQUESTS = 8  # no more requests are sent while this many abandoned ones still hang
REMOTE_RETRY_SECONDS = (0.1, 0.3, 0.9)  # pauses between tries of an upload or a command's request
REDIRECTS = 5  # the most HTTP redirects that one request follows
REMOTE_TRANSFER_SECONDS = 45.0  # the longest that one entry may take, even if data keeps arriving
REMOTE_BYTES_A_SECOND = MIB // 32  # a slower link to the shared store counts as silent
REMOTE_IDLE_SECONDS = 1.0  # a connection to the shared store is closed when idle for this long
REMOTE_CONNECT_SECONDS = 5
REMOTE_REQUESTS = 24  # the most requests to an object store at once
AHEAD_BYTES = 16 * MIB  # the most that is fetched on a hint before any build asks for it
AHEAD_SECONDS = 2.0  # fetching on a hint is given up once it has held up a build for this long
OBJECT_BYTES = 2 * BINARY_BYTES + 16 * MIB  # the largest object that is read from a shared store
OBJECT_HEAD_BYTES = 8192  # the largest head (the metadata at the start) of a shared entry
OBJECT_LABEL_CHARACTERS = 200  # a module, name or device is cut to this, to fit an object's head
DRAFT_SECONDS = 86400.0  # the age at which `remote purge` removes a killed upload's partial file
KEY_FILE_BYTES = MIB  # the largest file of signing keys or public keys
CONFIG_BYTES = MIB // 32  # the largest config.toml
CONFIG_DOTS = 200  # the most dots in one of its lines, which bounds how deep a key nests
SQLITE_PATH_BYTES = 504  # SQLite opens no file whose full path is longer
LEASE_SECONDS = 8.0  # a lease on a key in the shared store ends unless it is renewed in this time
LEASE_POLL_SECONDS = (0.05, 1.0)  # the first and longest pause while another machine compiles
TOUCH_SECONDS = 86400.0  # a shared entry's use is noted at most this often, so reads rarely write
# The uploader's pauses between tries. After the last try it exits, until a build restarts it.
UPLOAD_RETRY_SECONDS = (1, 1, 2, 4, 8, 15, 30, 60, 60, 120)

QUIET_SECONDS = 5.0  # the worker leaves a running program alone for this long after its last miss
PUT_OFF_SECONDS = 60.0  # the longest that a program's misses put off the worker
WORKER_START_SECONDS = 3.0  # the time that a new worker has to take its lock
WORKER_STARTS = 3  # `flush` gives up after this many failed starts of the worker in a row
WORKER_RETRY_SECONDS = (0.25, 1.0)  # pauses before a killed or stopped child is started again
RESUME_SECONDS = 60.0  # how often a program checks for overdue tasks, to restart the worker
POLL_SECONDS = 0.03  # how often a waiting process checks the tasks
CLOCK_STEP_SECONDS = 1.0  # the most time charged to a child per check, as the worker may be frozen
CLOCK_LEAST_SHARE = 0.05  # the least share of real time charged to a child, so a hung one times out
WORKER_IDLE_SECONDS = 1.0  # the uploader's idle time before it exits; the worker's for replies
BUILDER_START_SECONDS = 1.0  # the worker adds a builder for each such time of awaited compiles
WORKER_SECONDS = 60.0  # the time limit of one build in the worker
WARM_SECONDS = 600.0  # the default time limit of one build in `progcache warm`
WORKER_MEMORY_BYTES = 4096 * MIB  # the memory limit of a child process that builds
PARALLEL_BUILDS = 8  # the most builds at once, unless `warm` is given --jobs
BUILDER_MEMORY_BYTES = 1024 * MIB  # the free memory needed for each builder that nobody asked for
WITNESS_SECONDS = 0.005  # a signal that reaches `run`'s whole group within this counts as one
WITNESS_SILENCE_SECONDS = 0.5  # `run` passes a signal on if it cannot learn in this time who had it
CONTAINER_SECONDS = 30.0  # how long `run`, as a container's first process, waits for its entries
STOPPED_CONTAINER_SECONDS = 5.0  # the same if it was told to end; Docker kills it after 10 s
PYTHON_ANSWER_SECONDS = 10.0  # how long `run` waits for another Python to say what it can import
PROBE_SECONDS = 180.0  # the time limit of each of `doctor`'s trials
DOCTOR_WAIT_SECONDS = 10.0  # how long `doctor` waits for the shared store
DOCTOR_SIGNATURES = 8  # how many entries of the shared store `doctor` checks for a good signature

# The layer's C code gets the LAYER_ limits as macros when it is compiled.
LAYER_MESSAGE_BYTES = 1024 * MIB  # the largest message between the layer and its helper
LAYER_PULSE_SECONDS = 1.0  # how often a busy helper sends the layer a sign of life
LAYER_SILENCE_SECONDS = 5.0  # the layer gives up a helper that is silent for this long
LAYER_STOPPED_SECONDS = 0.5  # the layer gives up a helper that it sees stopped for this long
LAYER_WAIT_SECONDS = 120.0  # the layer gives up a helper that sends only signs of life this long
LAYER_FIRST_PAUSE_SECONDS = 1.0  # the pause before restarting a helper that hung or failed twice
LAYER_LONGEST_PAUSE_SECONDS = 600.0  # the pause before restarting a helper grows up to this
LAYER_SPARE_DESCRIPTORS = SPARE_DESCRIPTORS
LAYER_EXIT_SECONDS = 5  # an exiting program waits this long for each binary that is still to take
LAYER_FEW_PROCESSES = 4096  # with a `ulimit -u` up to this, an excluded program gets no helper
LAYER_CALLBACKS = 1024  # the most builds whose callbacks are awaited at once
LAYER_CALLBACK_MILLISECONDS = 10_000  # the wait for a callback while the driver reports no build
LAYER_STACK_FRAMES = 64  # how much of the stack is searched for the library that wants a build
LAYER_BACKLOG = 32  # a build that is only counted waits if the helper has this many still to count
LAYER_COUNT_SECONDS = 1.0  # an exit waits for a build to be counted until this long after the build
LAYER_PERMITS = 61  # the most programs of one store that may count their builds without a helper
LAYER_HELD_PROGRAMS = 256  # the most programs whose binaries wait to be taken

HELD_PROGRAMS = LAYER_HELD_PROGRAMS
LAUNCH_END_SECONDS = 0.1  # how long an exiting Python waits for PoCL to let go of its launches
READY_PROGRAMS = 256  # the most programs that `Cache.warm` and `Cache.kernels` hold in memory
READY_CONTEXTS = 4  # the most contexts of the same devices that those programs keep alive
READY_SECONDS = 300.0  # how long `Cache.warm` holds an unclaimed program that is not registered
REMEMBERED_INVOKERS = 4096  # for how many kernels the call that pyopencl generates stays in memory
GIVE_WAY_SECONDS = 5.0  # the most that `Cache.warm` waits for the app's builds, for each program

USED_TOGETHER = 256  # the most entries that count as used by one program
USED_TOGETHER_SECONDS = 30.0  # entries used within this time of each other count as one program's

UNPRINTED_LINES = 256  # the most lines of the log that the layer's helper keeps for the next build
HISTORY_EVENTS = 500  # how many events the store keeps for `explain`
HISTORY_REMOVALS = 2000  # how many removed entries the store remembers, to explain a miss
COUNTED_MODULES = 200  # for how many modules the store keeps counts of their own
MEASURED_ROUNDS = 3  # how often `measure` times each case
MEASURED_LINE_BYTES = 1024  # how much of a measured command's line is read for a message
NO_GAIN_RATIO = 1.1  # `measure` takes two times for the same if they are closer than this
EVENT_CHARACTERS = 500  # an event's cause, site and test are each cut to this
SHOWN_EVENTS = 20
SHOWN_CAUSES = 6  # of one miss
STORED_CHANGES = 16  # how many of a miss's changed ingredients its event names
SHOWN_TESTS, SHOWN_PROGRAMS = 20, 3  # in the summary of `pytest --progcache`, and for each test
SHOWN_DIFF_LINES = 12
SHOWN_VARIANT_COLUMNS = 60  # `list` cuts what tells an entry from its namesakes to this
KEPT_HEADERS_BYTES = MIB // 8  # header text kept with a recipe, so that `explain` can show a diff
COMPARED_ENTRIES = 32  # how many entries of the same name are compared to explain a miss
COMPARED_TEXTS = 4  # of how many of those the source is read, to see whether it is a version
NEVER_HITS_RUNS = 3  # `explain` reports a program whose source or options vary in this many runs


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
        self.record = self.database - EMPTY_DATABASE_BYTES  # the most that one entry may take
