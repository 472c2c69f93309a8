import sys
import zipfile
from pathlib import Path

import pytest

import progcache
from progcache import ProgramSource, Registry
from tests.inside import INCLUDING, KERNEL, context, kernel_of, raised, seen


def test_a_name_is_taken_once_and_an_unknown_one_suggests_the_nearest():
    registry = Registry()
    for _ in range(2):
        registry.add(ProgramSource("imgproc", "blur", KERNEL))
    with pytest.raises(progcache.Error, match="another source named 'imgproc/blur'"):
        registry.add(ProgramSource("imgproc", "blur", KERNEL + " "))
    with pytest.raises(KeyError, match="did you mean 'imgproc/blur'"):
        registry["imgproc/blurr"]
    assert dict(registry) == {"imgproc/blur": ProgramSource("imgproc", "blur", KERNEL)}


@pytest.mark.parametrize("name", ["../up.h", "/etc/x.h", "", "a\\b.h"])
def test_a_headers_name_stays_inside_its_directory(name):
    with pytest.raises(progcache.Error, match="relative path"):
        Registry().add_header(name, "")


def test_a_directory_of_sources_notices_edits(major):
    major.write("my kernels/sub/deep.CL", INCLUDING)
    major.write("my kernels/v.h", "#define V 1\n")
    major.write("my kernels/._side.cl", b"\0")

    def app():
        cache, results = progcache.Cache(), []
        cache.registry.add_directory("m", "my kernels")
        for path, text in (("v.h", "#define V 1\n"), ("sub/deep.CL", kernel_of(2))):
            Path("my kernels", path).write_text(text)
            results.append(seen(cache.build(context(), "m/sub/deep")))
        Path("my kernels/sub/deep.CL").write_text(INCLUDING)
        cache.flush()
        return list(cache.registry), results

    assert major.call(app) == (["m/sub/deep"], [(1, "miss first-seen"), (2, "miss source-changed")])
    assert major.call(app)[1] == [(1, "hit"), (2, "hit")]


@pytest.mark.parametrize("zipped", [False, True], ids=["plain", "zipped"])
@pytest.mark.slow
def test_a_package_of_sources(pocl, zipped):
    files = {"shop/__init__.py": "", "shop/cl/k.cl": INCLUDING, "shop/cl/v.h": "#define V 4\n"}
    with zipfile.ZipFile(pocl.work / "shop.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
        archive.extractall(pocl.work / "plain")

    def app():
        sys.path.insert(0, "shop.zip" if zipped else "plain")
        cache = progcache.Cache()
        cache.registry.add_package("m", "shop")
        result = seen(cache.build(context(), "m/cl/k"))
        cache.flush()
        return result

    assert pocl.call(app) == (4, "miss first-seen")
    assert pocl.call(app) == (4, "hit")


def test_the_precedence_of_headers(machine):
    machine.write("include/k.cl", INCLUDING)
    for number, directory in ((1, "include"), (3, "mine")):
        machine.write(f"{directory}/v.h", f"#define V {number}\n")

    def app():
        cache, source = progcache.Cache(), ProgramSource("m", "n", Path("k.cl"))
        cache.registry.add_include_dir("include")
        results = [seen(cache.build(context(), source))]
        for number in (2, 5):
            cache.registry.add_header("v.h", f"#define V {number}\n")
            results.append(seen(cache.build(context(), source)))
        return [*results, seen(cache.build(context(), source, "-I mine"))]

    assert [number for number, _ in machine.call(app)] == [1, 2, 5, 3]
    assert machine.call(app) == [(number, "hit") for number in (1, 2, 5, 3)]


def test_a_file_name_is_not_taken_for_code():
    with pytest.raises(progcache.Error, match=r"pass Path\('blur.cl'\)"):
        progcache.ProgramSource("m", "n", "blur.cl")


def test_a_header_in_memory_costs_a_compile_only_to_the_sources_that_use_it(machine):
    def app():
        cache, results = progcache.Cache(), []
        cache.registry.add_header("v.h", "#define V 1\n")
        for header in ("v.h", "unused.h", "v.h"):
            cache.registry.add_header(header, f"#define V {len(results) + 1}\n")
            sources = (ProgramSource("m", "n", code) for code in (kernel_of(5), INCLUDING))
            results.append([seen(cache.build(context(), source)) for source in sources])
        return results

    _, unused, used = machine.call(app, env={"PROGCACHE_BACKGROUND": 0})
    assert unused == [(5, "hit"), (1, "hit")]
    assert used == [(5, "hit"), (3, "miss header-changed")]


def test_a_cell_that_is_run_again_replaces_its_source(machine):
    def app():
        cache, values = progcache.Cache(), []
        for number in (1, 2):
            cache.registry.add(ProgramSource("m", "n", kernel_of(number)), replace=True)
            values.append(seen(cache.build(context(), "m/n"))[0])
        cache.registry.remove("m/n")
        return values, len(cache.registry), raised(cache.registry.remove, "m/n")

    values, left, error = machine.call(app)
    assert (values, left) == ([1, 2], 0) and "has no source 'm/n'" in error


def test_a_directory_has_variants(machine):
    def app():
        cache = progcache.Cache()
        cache.registry.add_directory("m", "kernels", variants=["-DV=1", ["-DV=2"]])
        return cache.warm(context()).result().compiled, seen(cache.build(context(), "m/k", "-DV=2"))

    machine.write("kernels/k.cl", KERNEL)
    assert machine.call(app) == (["m/k"] * 2, (2, "hit"))
