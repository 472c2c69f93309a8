"""What PyInstaller must put into a frozen app, and cannot see from progcache's imports."""

import os

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

from progcache.store.migrate import scripts_folder

# A frozen app starts no process of ours, so it needs neither the commands nor the layer.
_NOT_IN_AN_APP = ("cli", "layer", "hook.boot", "pyinstaller", "__main__")

hiddenimports = collect_submodules(
    "progcache", lambda name: not name.removeprefix("progcache.").startswith(_NOT_IN_AN_APP)
)
datas = collect_data_files("progcache", includes=["store/snapshot.sql"])
# An app may meet a store of an earlier release, and Alembic reads the migrations as files.
for script in scripts_folder().rglob("*.py"):
    folder = script.parent.relative_to(scripts_folder())
    datas.append((str(script), os.path.join("progcache", "migrations", folder)))
# pyopencl has no hook. It needs its headers and its version, and imports a module from C.
datas += collect_data_files("pyopencl") + copy_metadata("pyopencl")
hiddenimports.append("pyopencl.invoker")
# `unpatched.copy_of` loads these by name.
hiddenimports += ["fcntl", "mmap", "select", "shutil", "socket", "ssl", "subprocess", "tempfile"]
