"""Turns a recipe back into a build on this machine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from progcache.core.build import Result, for_devices
from progcache.opencl import internals
from progcache.opencl.compiler import PyopenclCompiler
from progcache.opencl.devices import described
from progcache.opencl.internals import Raw
from progcache.system import staging
from progcache.unpatched import os
from progcache.values.recipe import Recipe
from progcache.values.request import BuildRequest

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
    loaded = [(index, request.inputs[index]) for index, each in enumerate(made) if each.entries]
    return PyopenclCompiler(request, context, None, inputs, loaded)
