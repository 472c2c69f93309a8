"""The rules for the source that import-linter cannot check, and their exceptions by reason.

Each list of exceptions is an upper bound, so a file that no longer needs one fails no test.
"""

import ast
import importlib
import re
import subprocess
from graphlib import TopologicalSorter

import progcache
from progcache import Error
from progcache.layer.compiler import LayerCompiler
from tests.test_hit_path import OF_THE_HELPER, OF_THE_HOOK
from tools.machine import ROOT

PACKAGE = ROOT / "progcache"
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
}
MANUAL = (ROOT / "docs" / "architecture.md").read_text("utf-8")

IMPORT_LATE = {
    "the miss path and bundles": "core/flow.py",
    "what PoCL needs with its cache off": "core/lookup.py",
    "the client of the shared store, if one is set": "core/miss.py",
    "the views for a file of an earlier format": "store/read.py bundles/bundle.py",
    "the header scan": "key/__init__.py",
    "threads and ready programs, which a hooked build does not need": "api/backend.py",
    "what only a miss on PoCL, or a folder that others may enter, needs": "opencl/compiler.py "
    "store/location.py",
    "the command or method that was called": "cli/__init__.py api/cache.py cli/wait.py",
    "what only a flag of `run` needs": "cli/run/__init__.py cli/run/supervise.py",
    "a script's imports, if there are two Pythons to choose from": "cli/run/python.py",
    "the reader of config.toml, if there is one": "settings/__init__.py",
    "progcache itself, once the program has imported pyopencl": "hook/boot/progcache_boot.py",
    "the helper, once it is known that SQLite works": "layer/start.py",
    "signing, which needs cryptography": "bundles/bundle.py remote/client.py store/signing.py "
    "store/portable.py cli/doctor.py cli/sharing.py",
    "the migrations and the commands' queries, which need SQLAlchemy": "store/write.py "
    "store/catalog.py remote/postgres.py",
}
CATCH_OUR_ERRORS = {
    "to print them": "cli/__init__.py cli/run/under_pytest.py hook/boot/progcache_boot.py",
    "to put them into a report": "cli/doctor.py cli/ways.py api/preload.py layer/door.py",
    "to go on with the next build": "layer/helper.py",
    "to collect the mistakes in the settings": "settings/__init__.py settings/files.py",
    "to turn another's exception into ours": "cli/warm.py remote/postgres.py remote/s3.py",
    "to pass them on to the caller": "remote/client.py system/threads.py system/signals.py",
    "to survive an ordinary refusal": "remote/objects.py remote/web.py worker/uploader.py",
    "to repeat a request": "remote/tier.py",
    "to reword them for `export` and `import`": "bundles/transfer.py",
    "to report damage, and to purge on a full disk": "store/upkeep.py",
    "to treat an untrusted entry as absent": "store/catalog.py",
    "to do the thorough check": "key/recall.py key/scan/__init__.py core/compilation.py",
    "to keep a binary when no better one can be built": "core/late.py",
    "to let pyopencl's call go on": "opencl/watch.py",
}
IMPORT_PRIVATE_MODULES = {
    "programs replace the public ones": "unpatched.py system/signals.py",
    "a program waits while the helper imports": "layer/helper.py layer/messages.py",
}
USE_THE_PROGRAMS_MODULES = {
    "they run before progcache is imported": "hook/boot/progcache_boot.py "
    "hook/boot/pytools.py hook/boot/sitecustomize.py system/imports.py",
    "they read the user's sources as the program would": "api/registry.py api/requests.py "
    "api/source.py api/registered.py",
}
ASK_FOR_THE_SYSTEM = {
    "Windows has no exec and no signals, and finds commands in its own way": "cli/terminal.py "
    "cli/run/__init__.py cli/run/child.py cli/run/python.py cli/run/relay.py cli/run/target.py "
    "worker/builder.py worker/child.py",
    "the layer runs only on Linux": "cli/run/supervise.py cli/active.py layer/compiling.py",
    "paths, quotes and variables differ": "settings/__init__.py settings/parsers.py "
    "unpatched.py settings/table.py drivers.py key/options.py key/recall.py",
    "libraries have other names": "opencl/capi.py worker/nvidia.py opencl/watch.py",
    "locks, owners and the deleting of open files differ": "store/connection.py store/files.py "
    "store/location.py store/repair.py bundles/transfer.py",
}


def module_of(file):
    return f"progcache/{file}".removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def files_with(is_it):
    return {name for name, tree in TREES.items() if any(map(is_it, ast.walk(tree)))}


def assert_within(found, reasons):
    assert found, "the search finds nothing, so it is broken"
    assert not found - {file for files in reasons.values() for file in files.split()}


def has_text(pattern):
    def is_it(node):
        text = node.value if isinstance(node, ast.Constant) else None
        return isinstance(text, str) and re.search(pattern, text)

    return is_it


def imports_in(tree):
    """The full names of what each import statement brings in."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_sql_stands_only_in_the_store_and_the_tiers():
    files = files_with(has_text(r"\b(SELECT|INSERT|UPDATE|DELETE|PRAGMA) "))
    assert {name.partition("/")[0] for name in files} <= {"store", "bundles", "remote"}


def test_the_hit_path_has_no_sql_that_writes():
    writing = set(
        map(module_of, files_with(has_text(r"\b(INSERT |UPDATE \w+ SET|DELETE FROM|BEGIN IMM)")))
    )
    assert "progcache.store.write" in writing
    assert not writing & (OF_THE_HOOK | OF_THE_HELPER)


def test_no_named_tuple_of_a_hit_has_its_annotations_as_text():
    """A NamedTuple compiles such annotations, which costs the helper a millisecond."""
    for file, tree in TREES.items():
        if module_of(file) in OF_THE_HELPER:
            imported = set(imports_in(tree))
            assert not {"typing.NamedTuple", "__future__.annotations"} <= imported, file


def test_imports_make_no_circle():
    """Late imports count, and so do those for type checking."""
    modules = {module_of(file): tree for file, tree in TREES.items()}

    def module_in(name):
        return name if name in modules else name.rpartition(".")[0]

    graph = {
        module: modules.keys() & map(module_in, imports_in(tree))
        for module, tree in modules.items()
    }
    assert "progcache.core.miss" in graph["progcache.core.flow"]
    TopologicalSorter(graph).prepare()  # raises an error that shows the circle


def test_our_own_modules_are_imported_late_only_for_a_reason():
    def imports_ours(node):
        is_function = isinstance(node, ast.FunctionDef)
        return is_function and any(name.startswith("progcache") for name in imports_in(node))

    assert_within(files_with(imports_ours), IMPORT_LATE)


def test_code_in_the_users_process_has_its_own_copies_of_what_may_be_replaced():
    replaceable = {"os", "time", "threading", "subprocess", "socket", "shutil", "tempfile", "fcntl"}
    of_the_guest = ("api", "hook", "opencl", "core", "bundles", "remote", "store", "key")
    of_the_guest += ("system", "settings")

    def imports_one(node):
        is_for_types = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
        if is_for_types or not isinstance(node, ast.Import | ast.ImportFrom):
            return not is_for_types and any(map(imports_one, ast.iter_child_nodes(node)))
        return any(name.partition(".")[0] in replaceable for name in imports_in(node))

    files = {name for name in TREES if name.startswith(of_the_guest) and imports_one(TREES[name])}
    assert_within(files, USE_THE_PROGRAMS_MODULES)


def test_private_modules_are_imported_only_for_a_reason_and_no_type_checker_is_fooled():
    def has_one(tree):
        return any(re.match(r"_(?!_future__)", name) for name in imports_in(tree))

    assert_within({name for name, tree in TREES.items() if has_one(tree)}, IMPORT_PRIVATE_MODULES)
    assert not files_with(
        lambda node: getattr(node, "id", "") == "TYPE_CHECKING" and type(node.ctx) is ast.Store
    )


def catches_ours(file):
    """By the classes themselves, so that a subclass, an alias or a tuple of them counts too."""
    for node in ast.walk(TREES[file]):
        caught = []
        if isinstance(node, ast.ExceptHandler):
            caught = [ast.unparse(node.type) if node.type else "BaseException"]
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "suppress":
            caught = map(ast.unparse, node.args)
        for expression in caught:
            if "boot/" in file:  # importing it would turn the hook on
                names = {"progcache": progcache}
            else:
                names = vars(importlib.import_module(module_of(file)))
            found = eval(
                f"[{expression}]", names | {"compiler": LayerCompiler, "subprocess": subprocess}
            )
            classes = [one for each in found for one in (each if type(each) is tuple else [each])]
            if any(issubclass(each, Error) or issubclass(Error, each) for each in classes):
                return True
    return False


def test_our_errors_are_caught_only_for_a_reason():
    assert_within(set(filter(catches_ours, TREES)), CATCH_OUR_ERRORS)


def test_every_wait_and_size_is_a_named_limit():
    def is_a_number(node):
        return isinstance(node, ast.Constant) and type(node.value) in (int, float) and node.value

    def has_a_bound(node):
        if isinstance(node, ast.Assign):
            names = " ".join(map(ast.unparse, node.targets))
            is_named = re.search(r"_(SECONDS|BYTES|ROWS)\b|\b(pause|timeout|deadline)\b", names)
            return is_named and is_a_number(node.value)
        if isinstance(node, ast.Call):
            waits = ast.unparse(node.func).rpartition(".")[2] in (
                "sleep",
                "wait",
                "acquire",
                "join",
            )
            timeouts = [each.value for each in node.keywords if each.arg == "timeout"]
            return any(map(is_a_number, timeouts + node.args * waits))
        return False

    assert files_with(has_a_bound) == {"limits.py"}


def test_outside_system_only_the_listed_files_ask_which_system_this_is():
    asks = r"\b(sys\.platform\b|os\.name\b|WINDOWS\b|os\.sep [!=]=|hasattr\(os,)"
    asking = (name for name, tree in TREES.items() if re.search(asks, ast.unparse(tree)))
    outside = {name for name in asking if not name.startswith("system/")}
    assert_within(outside, ASK_FOR_THE_SYSTEM)


def test_the_files_that_the_manual_names_exist():
    named = set(re.findall(r"`((?!tests/|tools/)[\w/]+\.py)`", MANUAL))
    assert named and named <= TREES.keys()


def test_type_checkers_get_the_same_public_names_as_programs():
    stub = set(imports_in(ast.parse((PACKAGE / "__init__.pyi").read_text("utf-8"))))
    assert stub == {f"{getattr(progcache, name).__module__}.{name}" for name in progcache.__all__}
