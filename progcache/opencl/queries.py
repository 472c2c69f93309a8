"""What we ask a driver about devices and programs, whether through pyopencl or through the layer.

Each of the two only supplies `ask`, which gets the driver's raw answers. So both make the same key,
store the same entry, and give the same answers for a hit.
"""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic

from progcache import drivers
from progcache.core.build import ARGUMENT_INFO_OPTION, SALT, P
from progcache.drivers import Driver
from progcache.key.device import Device, DeviceAnswers
from progcache.values import answers
from progcache.values.answers import (
    ARGUMENT_INFO,
    BUILD_INFO,
    DEVICE_INFO,
    GROUP_INFO,
    KERNEL_INFO,
    PLATFORM_INFO,
    PROGRAM_INFO,
    Answer,
    KernelAnswers,
    Question,
    text_of,
)
from progcache.values.request import BuildRequest

Ask = Callable[[Sequence[Question]], list[Answer]]

_PLATFORM_NAME, _PLATFORM_VERSION, _PLATFORM_PROFILE = 0x0902, 0x0901, 0x0900
_IP_VERSION = 0x4250  # CL_DEVICE_IP_VERSION_INTEL
# The query for each field of DeviceAnswers.
_DEVICE_TEXTS = {
    "name": 0x102B,
    "vendor": 0x102C,
    "version": 0x102F,
    "opencl_c_version": 0x103D,
    "driver_version": 0x102D,
    "extensions": 0x1030,
    "profile": 0x102E,
}
_DEVICE_NUMBERS = {
    "type": 0x1000,
    "address_bits": 0x100D,
    "endian_little": 0x1026,
    "image_support": 0x1016,
    "max_work_group_size": 0x1004,
    "local_mem_size": 0x1023,
    "max_parameter_size": 0x1017,
    "single_fp_config": 0x101B,
    "double_fp_config": 0x1032,
}
_WORK_ITEM_SIZES = 0x1005
_LARGEST_VARIABLE, _SIZE_OF_VARIABLES = 0x104D, 0x1185
_INVALID_ARG_INDEX = -49


def describe_device(ask: Ask, index: int, library: str) -> DeviceAnswers:
    """`index` is the device's position among those that `ask` knows, and `library` its driver."""
    platform = ask([Question(PLATFORM_INFO, q, index) for q in (_PLATFORM_NAME, _PLATFORM_VERSION)])
    name, version = (text_of(each).decode("utf-8", "replace") for each in platform)
    driver = drivers.driver_in(library, name)
    queries = _DEVICE_TEXTS | _DEVICE_NUMBERS | {"max_work_item_sizes": _WORK_ITEM_SIZES}
    queries |= {"ip_version": _IP_VERSION} if driver.has_ip_version else {}
    questions = {field: Question(DEVICE_INFO, query, index) for field, query in queries.items()}
    if driver.crashes_on_profile:
        questions["profile"] = Question(PLATFORM_INFO, _PLATFORM_PROFILE, index)

    fields: dict[str, Any] = dict.fromkeys(DeviceAnswers._fields)
    fields.update(platform_name=name, platform_version=version)
    for field, answer in zip(questions, ask(list(questions.values())), strict=True):
        if isinstance(answer, int):  # an error code: the device lacks the query
            continue
        if field in _DEVICE_TEXTS:
            fields[field] = text_of(answer).decode("utf-8", "replace")
        elif field == "max_work_item_sizes":
            fields[field] = tuple(memoryview(answer).cast("P"))
        else:
            fields[field] = int.from_bytes(answer, sys.byteorder)
    return DeviceAnswers(**fields)


class ProgramQueries(ABC, Generic[P]):
    """The methods of a `Compiler` that only ask questions."""

    @abstractmethod
    def ask(self, program: P, questions: Sequence[Question], kernel: bytes = b"") -> list[Answer]:
        """An answer for each question. The list is empty if the kernel cannot be created."""

    def kernel_names(self, program: P) -> bytes | None:
        (names,) = self.ask(program, [Question(PROGRAM_INFO, answers.KERNEL_NAMES)])
        return text_of(names) if isinstance(names, bytes) else None

    def is_without_kernels(self, program: P) -> bool:
        (count,) = self.ask(program, [Question(PROGRAM_INFO, answers.NUM_KERNELS)])
        return isinstance(count, bytes) and not any(count)

    def options_read_back(self, program: P) -> bytes:
        return text_of(*self.ask(program, [Question(BUILD_INFO, answers.BUILD_OPTIONS)]))

    def log(self, program: P) -> bytes:
        return without_salt(text_of(*self.ask(program, [Question(BUILD_INFO, answers.BUILD_LOG)])))

    def may_have_variables(self, program: P, request: BuildRequest, on: Device, index: int) -> bool:
        """The driver's query for their size is not enough: PoCL 3 and rusticl report none."""
        added = on.identity.extra_options
        (most,) = self.ask(program, [Question(DEVICE_INFO, _LARGEST_VARIABLE, index)])
        if isinstance(most, int) or not any(most):  # such a device takes them in OpenCL C 2 alone
            return request.language_has_variables(added, but_in=b"13")
        # OpenCL C 1.x is the default, except on PoCL's later releases.
        counts_constants = on.driver.variables_show_in == "size with constants"
        if counts_constants and not request.language_has_variables(added, but_in=b"1"):
            return False
        (size,) = self.ask(program, [Question(BUILD_INFO, _SIZE_OF_VARIABLES, index)])
        return isinstance(size, int) or any(size)

    def describe(self, program: P, kernel: bytes, driver: Driver | None) -> KernelAnswers | None:
        questions = [Question(KERNEL_INFO, query) for query in answers.KERNEL_QUERIES]
        questions += [Question(GROUP_INFO, query) for query in answers.GROUP_QUERIES]
        if not (found := dict(zip(questions, self.ask(program, questions, kernel), strict=False))):
            return None
        if driver:
            count = found[Question(KERNEL_INFO, answers.NUM_ARGS)]
            last = int.from_bytes(count, sys.byteorder) if isinstance(count, bytes) else 0
            questions = [
                Question(ARGUMENT_INFO, query, 0, index)
                for query in answers.ARGUMENT_QUERIES
                for index in range(last + 1)
            ]
            # A driver may tell the program's callback about a question for one argument too many.
            found.update(dict.fromkeys(questions, _INVALID_ARG_INDEX))
            asked = [q for q in questions if q.argument < last or driver.has_own_index_error]
            found.update(zip(asked, self.ask(program, asked, kernel), strict=True))
        return found

    def options_seen(self, program: P, given: bytes, driver: Driver, stored: bytes | None) -> bytes:
        """The options that the driver would report if it had built the program without us.

        `stored` is what the driver reported for a failed build, or for a link that is now a hit.
        """
        if stored is not None:
            return without_our_options(stored, given)
        if given and driver.tidies_options:
            # A loaded object has no options.
            return without_our_options(self.options_read_back(program), given) or tidied(given)
        return given


def tidied(options: bytes) -> bytes:
    """A driver that tidies options leaves one blank between words."""
    return options if b'"' in options else b" ".join(options.split())


def without_salt(log: bytes) -> bytes:
    """Clover repeats a build's options in its log."""
    salt = SALT.strip().encode()
    if salt not in log:
        return log
    log = re.sub(rb" '?%sh[0-9a-f]{32}'?" % salt, b"", log)
    return log.replace(b"Ignoring the following link options: \n", b"")


def without_our_options(reported: bytes, given: bytes) -> bytes:
    """Takes what we appended to a build's options out of what the driver reports."""
    options = (b" " + reported).partition(SALT.encode())[0]
    if (option := ARGUMENT_INFO_OPTION.encode()) not in given:
        options = options.removesuffix(b" " + option)
    return options[1:]
