"""Whether an entry was made with what is here now, in the ways that its key does not show."""

from progcache.core.build import SALT
from progcache.core.device import Device
from progcache.drivers.driver import Driver
from progcache.key import Key, recall
from progcache.model import reasons
from progcache.model.entry import Entry, Provenance
from progcache.model.outcomes import Verdict
from progcache.store.scans import ScanLists


def here(device: Device, key: Key, remembered: ScanLists) -> Provenance:
    return Provenance(device.build.digest(remembered), key.c_library, recall.SCAN_VERSION)


def outdated(entry: Entry, device: Device, key: Key, remembered: ScanLists) -> Verdict | None:
    """Why the entry does not serve. One of format 1 has no provenance, and mostly serves."""
    driver_build, made = device.build.digest_for_hit(remembered), entry.provenance
    if made and made.driver_build != driver_build:
        detail = "another build of the driver or of its compiler made the entry"
        return reasons.DRIVER_CHANGED.miss(detail)._replace(nearest=key.digest)
    if made and made.c_library != key.c_library:
        return reasons.HEADER_CHANGED.miss("a header of the system's C library changed")
    if not made and _had_more_options(entry, device.driver, key):
        detail = "an older progcache stored it while a variable added options to the build"
        return reasons.VARIABLE_CHANGED.miss(detail)._replace(nearest=key.digest)
    return None


def _had_more_options(entry: Entry, driver: Driver, key: Key) -> bool:
    """The keys of format 1 overlooked the variable with which Intel's CPU runtime adds options."""
    if not driver.options_echo or key.program["step"] != "build":
        return False
    echo = entry.log.partition(driver.options_echo)[2].partition(b"\nDevice build")[0]
    then = echo.replace(SALT.encode(), b"").split()
    now = key.program["options"].split()
    return sum(word.startswith(b"-") for word in then) > sum(word.startswith("-") for word in now)


def proves_scan(entry: Entry) -> bool:
    """Whether today's header scan allowed the key under which the entry lies."""
    return (made := entry.provenance) is not None and made.scan == recall.SCAN_VERSION
