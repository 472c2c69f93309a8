"""A macro that the driver defines can change a computed header name, so the scan must know all."""

import re
from pathlib import Path

import pytest

from tests.conftest import EVERY_DRIVER, WITHOUT_GPU
from tests.inside import context

FIRST, *OTHERS = *EVERY_DRIVER, *WITHOUT_GPU
REPEATS = [pytest.param(name, marks=pytest.mark.repeat) for name in OTHERS]


def macros_that_we_do_not_know():
    """Tests each word in the driver's files with #ifdef, unless the scan already suspects it."""
    import pyopencl as cl

    from progcache.key.scan.macros import Definitions
    from progcache.opencl.devices import described

    device = described(context().devices[0])
    words = set()
    for path in (*device.driver_build.libraries, *device.identity.includes.own_headers):
        words.update(
            re.findall(rb"(?<![\w$])(?:-D)?([A-Za-z_]\w{0,40})(?![\w$])", Path(path).read_bytes())
        )
    known = Definitions(b"", device.identity.includes.own_headers)._may_be_the_drivers
    asked = [word for word in words - {b"defined"} if not known(word)] + [b"CHAR_MIN"]
    source = b"".join(b'#ifdef %s\n#pragma message("is:%s")\n#endif\n' % (w, w) for w in asked)
    found = set()
    for options in ("", "-cl-std=CL2.0", "-cl-std=CL3.0"):
        program = cl.Program(context(), source.decode() + "#error enough\n")
        try:
            program.build(options, cache_dir=False)
        except cl.Error as error:
            found.update(re.findall(r"is:(\w+)", str(error)))
    return sorted(found)


@pytest.mark.slow
@pytest.mark.parametrize("driver", [FIRST, *REPEATS])
def test_every_macro_of_a_driver_is_known(on, driver):
    found = on(driver).call(macros_that_we_do_not_know)
    assert found == ["CHAR_MIN"], " ".join(found)  # CHAR_MIN is the control
