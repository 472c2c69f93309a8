"""Adds the layer, the man page and the shells' completions to the wheel.

Without a C compiler, the wheel has all but the layer.
"""

import argparse
import os
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

import shtab
from argparse_manpage.manpage import Manpage
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Where each shell looks for completions, below the installation's prefix.
COMPLETIONS = {
    "bash": "share/bash-completion/completions/progcache",
    "zsh": "share/zsh/site-functions/_progcache",
    "fish": "share/fish/vendor_completions.d/progcache.fish",
}


def complete_files(parser):
    """Has the shells offer files for each argument that is a file or the user's command."""
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            for command in action.choices.values():
                complete_files(command)
        elif action.metavar == "FILE" or action.nargs == argparse.REMAINDER:
            action.complete = shtab.FILE


class WheelHook(BuildHookInterface):
    def initialize(self, version, build_data):
        sys.path.insert(0, self.root)  # the modules imported below need none of our dependencies
        self.scratch = TemporaryDirectory()
        self.add_layer(version, build_data)
        self.add_help(build_data)

    def add_help(self, build_data):
        from progcache.cli.arguments import parser

        os.environ["COLUMNS"] = "200"  # man wraps the lines itself
        complete_files(top := parser())
        texts = {path: shtab.complete(top, shell) for shell, path in COMPLETIONS.items()}
        page = Manpage(top)
        page.source, page.manual = f"progcache {self.metadata.version}", "User Commands"
        page.description = self.metadata.core.description
        texts["share/man/man1/progcache.1"] = str(page)
        for path, text in texts.items():
            (file := Path(self.scratch.name, Path(path).name)).write_text(text, encoding="utf-8")
            build_data["shared_data"][str(file)] = path

    def add_layer(self, version, build_data):
        from progcache.layer.compiling import build
        from progcache.system.environment import LAYER_LIBRARY as name

        package = Path(self.root, "progcache", "layer")
        target = str(Path(package if version == "editable" else self.scratch.name, name))
        if problem := build(target):
            self.app.display_warning(f"progcache will have no OpenCL layer: {problem}")
        elif version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][target] = f"progcache/layer/{name}"
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version, build_data, artifact_path):
        self.scratch.cleanup()
