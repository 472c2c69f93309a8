from progcache.api.cache import Cache as Cache
from progcache.api.cache import build as build
from progcache.api.cache import default_cache as default_cache
from progcache.api.device_info import DeviceInfo as DeviceInfo
from progcache.api.preload import Warmed as Warmed
from progcache.api.registry import Registry as Registry
from progcache.api.source import ProgramSource as ProgramSource
from progcache.bundles.transfer import Exported as Exported
from progcache.errors import Error as Error
from progcache.hook import install as install
from progcache.hook import uninstall as uninstall
from progcache.opencl.programs import outcome as outcome
from progcache.store.stats import Stats as Stats
from progcache.values.record import Purged as Purged
from progcache.values.verdict import Counts as Counts
from progcache.values.verdict import Outcome as Outcome

__version__: str
