"""Steps in when another tool's `sitecustomize` hides ours, as OpenTelemetry's does.

Ours takes this folder off `sys.path`, so only then is this file found. pyopencl imports pytools
as it starts. That is too late for the hook, but in time to leave its builds to the layer.
"""

import os
import sys
from importlib import import_module

_HERE = os.path.dirname(os.path.abspath(__file__))

_boot = import_module("progcache_boot")
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _HERE]
if "pyopencl" in sys.modules:
    import_module("pyopencl._cl")
    _boot.leave_to_the_layer()
else:
    _boot.wait_for_pyopencl()
del sys.modules[__name__]
import_module(__name__)  # the real one, which the importer then gets
