"""Several devices, and their descriptions."""

import pyopencl as cl
import pytest

import progcache
from progcache import DeviceInfo, ProgramSource
from progcache.cli.devices import attributes_of
from tests.inside import build, context, flush, hooked, kernel_of, raised, seen, status, value

PAIRS = [("pocl", "pthread basic"), ("pocl", "pthread pthread"), ("pocl7", "cpu cpu")]


@pytest.mark.parametrize(("driver", "devices"), PAIRS)
@pytest.mark.slow
def test_the_second_device_only_then_both_in_either_order(on, driver, devices):
    machine = on(driver, POCL_DEVICES=devices)

    def app(*choices):
        results = []
        for door, places in zip((build, hooked) * 2, choices, strict=False):
            chosen = [context().devices[place] for place in places]
            program = door(kernel_of(5), None, chosen)
            results.append(([value(program, device) for device in chosen], status(program)))
        flush()
        return results

    assert machine.call(app, [1], [1]) == [([5], "miss first-seen")] * 2
    assert machine.call(app, [1], [1]) == [([5], "hit")] * 2
    unlike = len(set(devices.split())) == 2
    both = machine.call(app, [1, 0], [0, 1])
    assert both == [([5, 5], "miss driver-changed" if unlike else "hit")] * 2
    assert machine.call(app, [0, 1], [1, 0], [0], [0]) == [([5, 5], "hit")] * 2 + [([5], "hit")] * 2
    assert machine.stats("entries") == (2 + 2 * unlike,)


@pytest.mark.parametrize("driver", ["intel", "pocl", "pocl7"])
def test_sub_devices(on, driver):
    def app():
        whole = cl.get_platforms()[0].get_devices()[0]
        parts = whole.create_sub_devices([cl.device_partition_property.EQUALLY, 1])[:2]
        divided, results = cl.Context(parts), []
        for chosen in (parts[1:], parts):
            program = progcache.build(divided, ProgramSource("m", "n", kernel_of(5)), None, chosen)
            results.append(([value(program, device) for device in chosen], status(program)))
        flush()
        return results

    machine = on(driver)
    assert [values for values, _ in machine.call(app)] == [[5], [5, 5]]
    assert machine.call(app) == [([5], "hit"), ([5, 5], "hit")]


def test_a_binary_for_each_device_and_one_that_is_refused(on):
    def app():
        devices = context().devices
        binaries = {
            device: cl.Program(cl.Context([device]), kernel_of(place)).build().binaries[0]
            for place, device in enumerate(devices)
        }
        program = progcache.build(context(), ProgramSource.from_binary("m", "n", binaries))
        refused = ProgramSource.from_binary("m", "n", binaries | {devices[1]: b"junk" * 99})
        return [seen(program, d)[0] for d in devices], raised(progcache.build, context(), refused)

    values, error = on("pocl", POCL_DEVICES="pthread basic").call(app)
    assert values == [0, 1]
    assert "device 1" in error and "device 0" not in error and "CL_INVALID_BINARY" in error


def test_device_info_agrees_with_pyopencl(each):
    def app():
        (device,) = context().devices
        info = DeviceInfo.of(device)
        assert info == DeviceInfo.default() == DeviceInfo.from_handle(device.int_ptr)
        assert all(map(info.is_extension_supported, device.extensions.split()))
        assert not info.is_extension_supported("cl_khr")
        assert f"OpenCL {info.version_major}.{info.version_minor}" in device.version
        theirs = {}
        for name in attributes_of(info).keys() - {"extensions", "built_in_kernels"}:
            if hasattr(cl.Device, name):
                theirs[name] = None if raised(getattr, device, name) else getattr(device, name)
        return theirs

    theirs = each.call(app)
    (ours,) = each.json("devices")["devices"]
    assert len(theirs) > 55
    assert {name: ours[name] for name in theirs} == theirs
    assert ours["identity"]["driver"] == theirs["driver_version"]
    assert ours["is_nvidia"] == (each.driver.name == "nvidia")
    assert theirs["name"] in each.cli("devices").stdout
    if each.driver.name == "intel":
        assert ours["is_intel"] and ours["intel_subgroups_support"]
