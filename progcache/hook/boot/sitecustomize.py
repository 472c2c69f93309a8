"""Put on PYTHONPATH by `progcache run`, so every Python that it starts runs this file first.

That may be any Python, with or without progcache, so this file uses old syntax and does little.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _wait_for_pyopencl():
    # type: () -> None
    boot = __import__("progcache_boot")
    sys.meta_path.insert(0, boot.OurPackage)
    boot.wait_for_pyopencl()


def _run_the_hidden_sitecustomize():
    # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if sys.version_info >= (3, 7):  # noqa: UP036
    _wait_for_pyopencl()
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _HERE]
_run_the_hidden_sitecustomize()
