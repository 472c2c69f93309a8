"""Builds the OpenCL layer into the wheel. Without a C compiler, the wheel has all the rest."""

import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LayerHook(BuildHookInterface):
    def initialize(self, version, build_data):
        package = Path(self.root, "progcache", "layer")
        sys.path.insert(0, self.root)  # these modules need none of our dependencies
        from progcache.layer.compiling import build
        from progcache.system.environment import LAYER_LIBRARY as name

        self.scratch = TemporaryDirectory()
        target = str(Path(package if version == "editable" else self.scratch.name, name))
        if problem := build(target):
            self.app.display_warning(f"progcache will have no OpenCL layer: {problem}")
        elif version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][target] = f"progcache/layer/{name}"
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version, build_data, artifact_path):
        self.scratch.cleanup()
