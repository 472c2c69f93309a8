"""Reads the build, compile or link call that c/helper/request.c sends, as a Build."""

import marshal
import os
import struct
import sys
from functools import lru_cache, partial
from typing import Any, NamedTuple

from progcache.core.build import Build, Keys, for_devices
from progcache.key import Key
from progcache.key.device import Device, DeviceAnswers
from progcache.key.driver_build import Loaded
from progcache.layer.callers import has_python_frames, module_and_file
from progcache.layer.compiler import FROM_SOURCE, LayerCompiler
from progcache.layer.messages import BEGIN, KINDS, STEPS, Channel, Fields
from progcache.opencl.queries import describe_device
from progcache.system.environment import Start, variables_in
from progcache.values import reasons
from progcache.values.request import (
    ANY_CALLER,
    NO_KERNEL,
    TEST_VARIABLE,
    BuildRequest,
    Site,
    first_entry_point,
    first_kernel,
)

# In the order of `enum obstacle` in c/job.h.
_OBSTACLES = (
    None,
    reasons.HANDLE_IN_USE.bypass("the driver may keep part of its earlier build; use a new handle"),
    reasons.COMPUTED_INCLUDE.bypass("an embedded header was not made from source"),
    reasons.UNSEEN.bypass("the program was made by a call that progcache did not see"),
    reasons.UNSEEN.bypass("the build lists a device twice, or has other unusual arguments"),
    reasons.UNSEEN.bypass("the binary is SPIR, which the driver compiles"),
    reasons.OWN_BINARY.bypass(),
    reasons.PASS_THROUGH.bypass(),
)
TO_BUILD, TO_FINISH, FOR_A_FULL_BINARY, TO_COUNT, FOR_A_TWIN, TO_NOTE = range(6)  # as in c/job.h
# Where pyopencl's own cache is on, it ends each source with this unused line and a random name.
_RANDOM_LINE = b"\n\n__constant int pyopencl_defeat_cache_"
_TEST = f"\0{TEST_VARIABLE}=".encode()


class Environments(NamedTuple):
    """The program's variables and settings files, as sent by `put_environments` in c/steering.h."""

    first_variables: bytes
    first_settings: bytes
    changed: bytes
    variables: bytes


class _Sent(NamedTuple):
    """A device, as the layer sends it."""

    handle: bytes
    driver: int  # the address of one of the driver's functions
    is_unique: int  # no other device will ever have this handle


_loaded: dict[int, Loaded] = {}  # by `_Sent.driver`
_described: dict[bytes, DeviceAnswers] = {}  # by the handles that are unique


class Call:
    def __init__(self, channel: Channel) -> None:
        fields = Fields(channel.receive(BEGIN))
        self.purpose, self.is_of_a_fork, ticket = fields.number(), fields.number(), fields.sized()
        module, file = module_and_file(callers := fields.sized())
        self.is_of_pyopencl = has_python_frames(callers)
        self.permit_path, self.permit_holder = os.fsdecode(fields.sized()[:-1]), fields.sized()
        self.directory = os.fsdecode(fields.sized())
        view = fields.sized()
        self._environments = Environments._make(fields.sized() for _ in Environments._fields)
        _, _, test = (b"\0" + self._environments.variables).partition(_TEST)
        self.site = Site.at(file, os.fsdecode(test.partition(b"\0")[0]))
        self._alone = fields.number() == 1
        self._devices = [
            _Sent(fields.sized(), int.from_bytes(fields.sized(), sys.byteorder), fields.number())
            for _ in range(fields.number())
        ]
        self._handles = [device.handle for device in self._devices]
        step, kind = STEPS[fields.number()], KINDS[fields.number()]
        has_options = fields.number()
        options, code = fields.sized(), fields.sized()
        code = _without_random_line(code) if kind == "text" else code
        constants = dict(Fields(fields.sized()).each(lambda f: (f.number() % (1 << 32), f.sized())))
        headers = Fields(fields.sized()).each(lambda f: (os.fsdecode(f.sized()[:-1]), f.sized()))
        self._bypass = self.obstacle = _OBSTACLES[fields.number()]
        texts = [text for _, text in headers]
        if kind == "text":
            texts.append(code)
        # A driver may take a NUL as the end of one string, or of the whole source.
        if any(b"\0" in text.rstrip(b"\0") for text in texts):
            self._bypass = reasons.COMPUTED_INCLUDE.bypass("there is a NUL inside its source")
        if not self.directory:
            self._bypass = reasons.UNREADABLE_HEADER.bypass("the working directory is gone")
        elif view != _view_from(self.directory):
            cause = "the program has changed its user, root or mounts, so it may see other files"
            self._bypass = reasons.UNREADABLE_HEADER.bypass(cause)

        self._input_keys: list[dict[bytes, tuple[str, str]]] = []
        self._loaded_inputs: list[tuple[int, BuildRequest]] = []
        requests = []
        for index, receipt in enumerate(fields.each(Fields.sized)):
            if not receipt:  # the cache does not know this input of the link
                self._input_keys.append({})
                continue
            plain, keys, was_hit = marshal.loads(receipt)
            self._input_keys.append(keys)
            requests.append(_request(plain))
            if was_hit:
                self._loaded_inputs.append((index, requests[-1]))
        names = [request.name for request in requests] or [
            first_kernel(code) if kind == "text" else first_entry_point(code)
        ]
        self.request = BuildRequest(
            ANY_CALLER,
            next((name for name in names if name != NO_KERNEL), NO_KERNEL),
            step,
            kind,
            code,
            options,
            constants=tuple(sorted(constants.items())),
            headers=tuple(headers),
            inputs=tuple(requests),
            caller=module,
            null_options=not has_options,
        )
        self.earlier_keys: list[str] = []
        self.earlier_name = b""
        if ticket:
            plain, self.earlier_keys, self.earlier_name = marshal.loads(ticket)
            self.request = _request(plain)

    def build(self, compiler: LayerCompiler) -> Build:
        devices = tuple(
            _device_at(index, sent, compiler, self._environments)
            for index, sent in enumerate(self._devices)
        )
        input_keys = tuple(
            [
                _key(keys.get(handle), device)
                for handle, device in zip(self._handles, devices, strict=True)
            ]
            for keys in self._input_keys
        )
        return Build(
            self.request if self._bypass else for_devices(self.request, devices),
            devices,
            self._alone,
            input_keys,
            tuple(self._loaded_inputs),
            self.directory,
            bypass=self._bypass,
            site=self.site,
        )

    def ticket(self, keys: Keys, name: bytes) -> bytes:
        """What a later call about this program's binary needs. `name` leads to its `Finish`."""
        return marshal.dumps((_plain(self.request), [key.digest for key in keys], name))

    def receipt(self, keys: Keys, was_hit: bool) -> bytes:
        """What a later link needs to know about this object or library. The layer keeps it with
        the OpenCL program, so the helper remembers nothing and can be restarted."""
        if self.request.executable or not keys:
            return b""
        pairs = zip(self._handles, keys, strict=True)
        digests = {handle: (key.first_digest, key.c_library) for handle, key in pairs}
        return marshal.dumps((_plain(self.request), digests, was_hit))


def _without_random_line(code: bytes) -> bytes:
    source, _, rest = code.rpartition(_RANDOM_LINE)
    name, _, end = rest.partition(b" ")
    return source if source and name.isalnum() and end == b"= 0;" else code


def _view_from(directory: str) -> bytes:
    """As `put_view` in c/helper/request.c. If they agree, a path names the same file for both."""
    numbers = [os.geteuid()]
    for path in (directory, "/", "/proc/self/ns/mnt"):
        try:
            status = os.stat(path)
            numbers += [status.st_dev, status.st_ino]
        except OSError:
            numbers += [0, 0]
    return struct.pack("7Q", *numbers)


def _plain(request: BuildRequest) -> dict[str, Any]:
    return request._asdict() | {"inputs": [*map(_plain, request.inputs)]}


def _request(plain: dict[str, Any]) -> BuildRequest:
    return BuildRequest(**plain)._replace(inputs=tuple(map(_request, plain["inputs"])))


def _key(digests: tuple[str, str] | None, device: Device) -> Key | None:
    """Rebuilds enough of an input's key for a link, whose own key uses only these two digests."""
    if digests is None:
        return None
    first, c_library = digests
    return Key(first, first, {}, device.identity, {}, (), c_library=c_library)


def _device_at(
    index: int, sent: _Sent, compiler: LayerCompiler, environments: Environments
) -> Device:
    # The memory map is empty if the program had no descriptor left to read it.
    if not ((loaded := _loaded.get(sent.driver)) and loaded.memory_map):
        loaded = _loaded[sent.driver] = Loaded.at(sent.driver, compiler.memory_map())
    if not (sent.is_unique and (answers := _described.get(sent.handle))):
        answers = describe_device(partial(compiler.ask, FROM_SOURCE), index, loaded.library)
        if sent.is_unique and loaded.memory_map:
            _described[sent.handle] = answers
    return _device(answers, loaded, environments)


@lru_cache(maxsize=64)
def _device(answers: DeviceAnswers, loaded: Loaded, environments: Environments) -> Device:
    settings = Fields(environments.first_settings).each(lambda f: (f.sized().decode(), f.sized()))
    at_start = Start(variables_in(environments.first_variables), dict(settings))
    at_start.changed = set(os.fsdecode(environments.changed).split("\0")[:-1])
    now = variables_in(environments.variables)
    return Device(answers, loaded, at_start, lambda: now)
