"""SPIR and SPIR-V, compiled from our own kernels."""

import shutil
import subprocess
from functools import cache

from tests.harness import need


@cache
def spir(code, target="spir64"):
    clang = need(shutil.which("clang-15"), "clang-15")
    flags = ["-x", "cl", "-cl-std=CL1.2", "-target", target, "-emit-llvm", "-c", "-O0"]
    command = [clang, *flags, "-Xclang", "-no-opaque-pointers", "-", "-o", "-"]
    return subprocess.run(command, input=code.encode(), capture_output=True, check=True).stdout


@cache
def spirv(code):
    command = [need(shutil.which("llvm-spirv-15"), "llvm-spirv-15"), "-", "-o", "-"]
    return subprocess.run(command, input=spir(code), capture_output=True, check=True).stdout
