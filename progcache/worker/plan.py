"""Decides which recipes `warm` builds for the drivers that are here, and which keys are stale."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from progcache.bundles.bundle import Bundle
from progcache.bundles.records import catalog_of
from progcache.core.faults import Faults
from progcache.drivers import LIBRARY_VARIABLE
from progcache.errors import Error
from progcache.opencl.devices import all_devices, described
from progcache.store import old_formats
from progcache.store.catalog import Catalog
from progcache.store.queue import Tasks
from progcache.store.read import BUILD
from progcache.store.write import Store
from progcache.unpatched import os
from progcache.values.entry import digest
from progcache.values.recipe import Recipe
from progcache.values.record import Listed
from progcache.worker.jobs import Job
from progcache.worker.recipes import installed

if TYPE_CHECKING:
    import pyopencl as cl


class Planned(NamedTuple):
    label: str
    device: str
    job: Callable[[], Job]  # loads the recipe only when called, so a plan holds no sources


def distinct_devices() -> dict[int, cl.Device]:
    """Returns one device for each identity, keyed by its index in `all_devices()`."""
    found = {described(d).identity.digest: (index, d) for index, d in enumerate(all_devices())}
    return dict(found.values())


def plan(store: Store, bundles: Sequence[Bundle], pattern: str, destination: str) -> list[Planned]:
    """Lists the pending entries, then each distinct recipe on each device, most used first.

    Binaries from a bundle's recipes go to `destination`. The store's recipes name their own.
    """
    known = [
        (listed, catalog)
        for catalog in (store.catalog, *map(catalog_of, bundles))
        for listed in catalog.queries.listing(pattern, only_with_recipes=True)
    ]
    known.sort(key=lambda each: (-each[0].hits, -each[0].last_used))
    building = {task.key for task in Tasks(store).of_kind(BUILD, limit=-1)}
    identities = {index: described(d).identity for index, d in distinct_devices().items()}
    in_sight = {described(device).steering.library for device in all_devices()}

    def job(catalog: Catalog, listed: Listed, reading: int, **fields: Any) -> Job:
        recipe = old_formats.readings_of(catalog.recipe_to_build(listed.key))[reading]
        if catalog is not store.catalog:
            recipe = recipe._replace(destination=destination)
        return Job(recipe, last_used=listed.last_used, is_asked_for=True, **fields)

    pending, rebuilds, seen, faults = [], [], set(), Faults(strict=True)
    for listed, catalog in known:
        recipes = []
        with faults.guard():  # warns of an untrusted recipe; `verify` reports a damaged one
            recipes = old_formats.readings_of(catalog.recipe_to_build(listed.key))
        if recipes[1:] and not catalog.lacks_provenance(listed.key):
            del recipes[1:]
        label, its_job = listed.label, partial(job, catalog, listed)
        for reading, recipe in enumerate(recipes):
            is_pending, essence = listed.key in building and reading == 0, _essence(recipe)
            if is_pending:
                pending.append(Planned(label, listed.device, partial(its_job, 0, key=listed.key)))
                seen.add((essence, recipe.identity))
            for index, identity in identities.items():
                if (essence, identity.digest) not in seen:
                    rebuild = partial(its_job, reading, device=index)
                    rebuilds.append(Planned(label, identity.description, rebuild))
                seen.add((essence, identity.digest))
            if library := _out_of_sight(recipe, in_sight):
                if (essence, library) not in seen and not is_pending:
                    rebuilds.append(Planned(label, listed.device, partial(its_job, reading)))
                seen.add((essence, library))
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
        for key in catalog.queries.of_other_versions(platforms)
    )
    return {key for key, recipe in recipes if not (recipe and _out_of_sight(recipe, in_sight))}


def _out_of_sight(recipe: Recipe, in_sight: set[str]) -> str:
    """The recipe's driver, if it is installed and only another loader finds it, such as conda's."""
    library = installed(recipe.loader_variables.get(LIBRARY_VARIABLE, ""))
    return "" if library in in_sight or os.getenv("OCL_ICD_VENDORS") else library


def _essence(recipe: Recipe) -> str:
    """Returns a digest that is equal for the recipes of one program on different devices."""
    options = recipe.request.options.replace(recipe.local_options, b"")
    options = b"" if recipe.request.null_options else options
    request = recipe.request._replace(options=options, argument_info=False, caller="", parts=())
    variables = dict(sorted(recipe.code_variables.items()))
    return digest(Recipe(request, recipe.directory, b"", "", variables, {}, 0).encode())
