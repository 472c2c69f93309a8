"""Turning a recipe back into a build on this machine, and planning what `warm` builds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from progcache.bundles.bundle import Bundle
from progcache.bundles.transfer import catalog_of
from progcache.core.build import Result, for_devices
from progcache.core.faults import Faults
from progcache.drivers import LIBRARY_VARIABLE
from progcache.errors import Error
from progcache.opencl import internals
from progcache.opencl.compiler import PyopenclCompiler
from progcache.opencl.devices import all_devices, described
from progcache.opencl.internals import Raw
from progcache.store import format_1
from progcache.store.catalog import Catalog
from progcache.store.queue import Tasks
from progcache.store.read import BUILD
from progcache.store.write import Store
from progcache.system import staging
from progcache.unpatched import os
from progcache.values.entry import digest
from progcache.values.recipe import Recipe
from progcache.values.request import BuildRequest
from progcache.worker.jobs import Finish, Job, Rebuild, recipe_in

if TYPE_CHECKING:
    import pyopencl as cl


def request_here(
    recipe: Recipe, context: cl.Context, local_options: bytes | None = None
) -> BuildRequest:
    """Returns the recipe's request for this context, with the paths of this installation.

    `local_options` stand in for those that this installation's pyopencl adds.
    """
    if local_options is None:
        local_options = internals.local_options(context.devices[0]) if recipe.local_options else b""

    def moved(request: BuildRequest) -> BuildRequest:
        options = request.options.replace(recipe.local_options, local_options)
        staged = []
        for old, files in request.staged:
            staged.append((new := staging.directory_of(files), files))
            options = options.replace(os.fsencode(old), os.fsencode(new))
        inputs = tuple(map(moved, request.inputs))
        return request._replace(options=options, staged=tuple(staged), inputs=inputs)

    return for_devices(moved(recipe.request), map(described, context.devices))


def installed(library: str) -> str:
    """The driver's library as it is now, or "". An upgrade may change the end of its version."""
    while not os.path.isfile(library) and library.rpartition(".")[2].isdecimal():
        library = library.rpartition(".")[0]
    return os.path.realpath(library) if os.path.isfile(library) else ""


def compiler_of(
    request: BuildRequest, context: cl.Context, obtain: Callable[[PyopenclCompiler], Result[Raw]]
) -> PyopenclCompiler:
    """Returns a compiler for the request. For a link, `obtain` first builds each input."""
    made = [obtain(compiler_of(each, context, obtain)) for each in request.inputs]
    inputs = [(each.program, dict(zip(context.devices, each.keys, strict=False))) for each in made]
    loaded = [(place, request.inputs[place]) for place, each in enumerate(made) if each.entries]
    return PyopenclCompiler(request, context, None, inputs, loaded)


class Planned(NamedTuple):
    label: str
    device: str
    job: Callable[[], Job]  # loads the recipe only when called, so a plan holds no sources


def distinct_devices() -> dict[int, cl.Device]:
    """Returns one device for each identity, keyed by its index in `all_devices()`."""
    found = {described(d).identity.digest: (place, d) for place, d in enumerate(all_devices())}
    return dict(found.values())


def plan(store: Store, bundles: Sequence[Bundle], pattern: str, destination: str) -> list[Planned]:
    """Lists the pending entries, then each distinct recipe on each device, most used first.

    Binaries from a bundle's recipes go to `destination`. The store's recipes name their own.
    """
    catalogs = [(store.catalog, None), *((catalog_of(bundle), destination) for bundle in bundles)]
    known = [
        (listed, catalog, its_destination)
        for catalog, its_destination in catalogs
        for listed in catalog.listing(pattern, only_with_recipes=True)
    ]
    known.sort(key=lambda each: (-each[0].hits, -each[0].last_used))
    building = {task.key for task in Tasks(store).of_kind(BUILD, limit=-1)}
    identities = {place: described(d).identity for place, d in distinct_devices().items()}
    in_sight = {described(device).steering.library for device in all_devices()}

    pending, rebuilds, seen, faults = [], [], set(), Faults(strict=True)
    for listed, catalog, its_destination in known:
        recipe = None
        with faults.guard():  # warns of a recipe that is not trusted
            recipe = catalog.recipe_to_build(listed.key)
        if recipe is None:  # untrusted, or damaged, which `verify` reports
            continue
        label, ours = f"{listed.module}/{listed.name}", None
        read = partial(_recipe, catalog, listed.key, its_destination)
        if listed.key in building:
            pending.append(Planned(label, listed.device, partial(_finish, read, listed.key)))
            ours = recipe.identity
        readings = [(recipe, read)]
        if format_1.may_be_the_hooks(recipe.request) and catalog.is_of_format_1(listed.key):
            hooked = partial(_as_hooked_today, read)
            readings.append((hooked(), hooked))
        for (each, reading), (place, identity) in product(readings, identities.items()):
            same = (_essence(each), identity.digest)
            if same not in seen and identity.digest != ours:
                job = partial(_rebuild, reading, place, listed.last_used)
                rebuilds.append(Planned(label, identity.description, job))
            seen.add(same)
        if library := _out_of_sight(recipe, in_sight):
            if (same := (_essence(recipe), library)) not in seen and not ours:
                job = partial(_rebuild, read, None, listed.last_used)
                rebuilds.append(Planned(label, listed.device, job))
            seen.add(same)
    return pending + rebuilds


def stale_keys(catalog: Catalog) -> set[str]:
    """The keys made by another version of a driver that is here, unless that is installed too."""
    if not (here := list(map(described, all_devices()))):
        raise Error("no OpenCL driver found, so progcache cannot tell what is stale")
    platforms = {
        identity.driver: (identity.kind, identity.fields["platform"])
        for identity in (each.identity for each in here)
    }
    in_sight = {each.steering.library for each in here}
    recipes = (
        (key, Recipe.decode(catalog.encoded_recipe(key)))
        for key in catalog.of_other_versions(platforms)
    )
    return {key for key, recipe in recipes if not (recipe and _out_of_sight(recipe, in_sight))}


def _out_of_sight(recipe: Recipe, in_sight: set[str]) -> str:
    """The recipe's driver, if it is installed and only another loader finds it, such as conda's."""
    library = installed(recipe.loader_variables.get(LIBRARY_VARIABLE, ""))
    return "" if library in in_sight or os.getenv("OCL_ICD_VENDORS") else library


def _recipe(catalog: Catalog, key: str, destination: str | None) -> Recipe:
    recipe = recipe_in(catalog, key)
    return recipe if destination is None else recipe._replace(destination=destination)


def _as_hooked_today(read: Callable[[], Recipe]) -> Recipe:
    recipe = read()
    return recipe._replace(request=format_1.as_hooked_today(recipe.request))


def _finish(read: Callable[[], Recipe], key: str) -> Job:
    return Finish(read(), key, may_hold_gpu=True)


def _rebuild(read: Callable[[], Recipe], device: int | None, last_used: float) -> Job:
    return Rebuild(read(), device, last_used)


def _essence(recipe: Recipe) -> str:
    """Returns a digest that is equal for the recipes of one program on different devices."""
    options = recipe.request.options.replace(recipe.local_options, b"")
    options = b"" if recipe.request.null_options else options
    request = recipe.request._replace(options=options, argument_info=False, caller="", parts=())
    variables = dict(sorted(recipe.code_variables.items()))
    return digest(Recipe(request, recipe.directory, b"", "", variables, {}, 0).encode())
