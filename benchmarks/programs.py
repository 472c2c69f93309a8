"""The real programs that are measured as whole commands, and how to start each."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

from benchmarks.common import HERE

_FOLDER = HERE / "workloads"
_PYTEST = ("-m", "pytest", "-qq", "--disable-warnings", "--noconftest", "-c", os.devnull)
_PYTEST += ("-p", "no:cacheprovider")


def _python(package, file, *before):
    return lambda scratch: find_spec(package) and (sys.executable, *before, _FOLDER / file)


def _shell(program, file):
    return lambda scratch: shutil.which(program) and ("sh", _FOLDER / file)


def compiled(compiler, file, *flags):
    def command(scratch):
        program = scratch / file.partition(".")[0]
        build = [compiler, _FOLDER / file, "-o", program, *flags, "-lOpenCL"]
        built = shutil.which(compiler) and not subprocess.run(build, capture_output=True).returncode
        return built and (program,)

    return command


def _ffmpeg(scratch):
    ask = ["ffmpeg", "-v", "quiet", "-filters"]
    filters = shutil.which("ffmpeg") and subprocess.run(ask, capture_output=True).stdout
    return b"sobel_opencl" in (filters or b"") and ("sh", _FOLDER / "filters.sh")


# Each takes a scratch folder, and returns a command that prints its result, if it is installed.
PROGRAMS = {
    "CLBlast": compiled("cc", "gemm.c", "-lclblast"),
    "OpenMM": _python("openmm", "openmm_work.py"),
    "FFmpeg": _ffmpeg,
    "ViennaCL": compiled("c++", "viennacl.cpp", "-DVIENNACL_WITH_OPENCL"),
    "sasmodels": _python("sasmodels", "sasmodels_tests.py", *_PYTEST),
    "OpenCV": _python("cv2", "opencv_work.py"),
    "LightGBM": _python("lightgbm", "lightgbm_work.py"),
    "hashcat": _shell("hashcat", "hashcat.sh"),
    "Leela Zero": _shell("/usr/games/leelaz", "leela_zero.sh"),
    "darktable": _shell("darktable-cli", "darktable.sh"),
    "dpnp": _python("dpnp", "dpnp_work.py"),
}
SLOW = ("hashcat", "Leela Zero")  # a minute or more for each cold run, so measured only by name


def variables_on(machine):
    """Several programs keep a cache of their own in the home folder."""
    is_gpu = machine.driver.name == "nvidia"
    return {
        "HOME": str(machine.home),
        # OpenCV would use /var/tmp, which all machines share, until XDG_CACHE_HOME exists.
        "OPENCV_OPENCL_CACHE_DIR": str(machine.home / "caches" / "opencv"),
        "OPENCV_OPENCL_DEVICE": ":GPU:" if is_gpu else ":CPU:",
        "HASHCAT_DEVICE": "--backend-ignore-cuda" if is_gpu else "-D1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
