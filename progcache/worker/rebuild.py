"""`progcache warm`: which recipes to build for the drivers that are here now."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from progcache.core.faults import Faults
from progcache.model.digest import digest
from progcache.model.recipe import Recipe
from progcache.opencl.devices import all_devices, described
from progcache.remote.bundle import Bundle
from progcache.store import BUILD, Store
from progcache.store.catalog import Catalog
from progcache.worker.builder import Job, recipe_in

if TYPE_CHECKING:
    import pyopencl as cl


class Planned(NamedTuple):
    label: str
    device: str
    job: Callable[[], Job]  # read when its turn comes, so that a long plan holds no sources


def distinct_devices() -> dict[int, cl.Device]:
    """One for each identity, by its place among all."""
    found = {described(d).identity.digest: (place, d) for place, d in enumerate(all_devices())}
    return dict(found.values())


def plan(store: Store, bundles: Sequence[Bundle], pattern: str, destination: str) -> list[Planned]:
    """What is pending, then each distinct recipe for each distinct device, most used first.

    A bundle's recipes are this project's; the store's each know which shared store they are for.
    """
    catalogs = [(store.catalog, None), *((bundle.catalog, destination) for bundle in bundles)]
    known = [
        (listed, catalog, its_destination)
        for catalog, its_destination in catalogs
        for listed in catalog.listing(pattern, only_with_recipes=True)
    ]
    known.sort(key=lambda each: (-each[0].hits, -each[0].last_used))
    building = {task.key for task in store.tasks.of_kind(BUILD, limit=-1)}
    identities = {place: described(d).identity for place, d in distinct_devices().items()}

    pending, rebuilds, seen, faults = [], [], set(), Faults(strict=True)
    for listed, catalog, its_destination in known:
        recipe = None
        with faults.guard():  # which tells of one that is not trusted
            recipe = catalog.recipe_to_build(listed.key)
        if recipe is None:  # or else it is for `verify` to report
            continue
        label, ours = f"{listed.module}/{listed.name}", None
        read = partial(_job, catalog, listed.key, its_destination, listed.last_used)
        if listed.key in building:
            pending.append(Planned(label, listed.device, partial(read, key=listed.key)))
            ours = recipe.identity
        for place, identity in identities.items():
            same = (_essence(recipe), identity.digest)
            if same not in seen and identity.digest != ours:
                rebuilds.append(Planned(label, identity.description, partial(read, device=place)))
            seen.add(same)
    return pending + rebuilds


def _job(
    catalog: Catalog,
    stored_as: str,
    destination: str | None,
    last_used: float,
    key: str | None = None,
    device: int | None = None,
) -> Job:
    recipe = recipe_in(catalog, stored_as)
    if destination is not None:
        recipe = recipe._replace(destination=destination)
    return Job(recipe, key, device, last_used)


def _essence(recipe: Recipe) -> str:
    """Equal for the recipes that one program has left on several devices."""
    options = recipe.request.options.replace(recipe.local_options, b"")
    request = recipe.request._replace(options=options, argument_info=False, caller="")
    variables = dict(sorted(recipe.code_variables.items()))
    return digest(Recipe(request, recipe.directory, b"", "", variables, {}, 0).encode())
