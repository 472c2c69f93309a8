"""From a recipe back to a build, in another process or installation."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from progcache.core.build import Result
from progcache.opencl import internals
from progcache.opencl.compiler import PyopenclCompiler
from progcache.opencl.internals import Raw
from progcache.system import staging
from progcache.values.recipe import Recipe
from progcache.values.request import BuildRequest

if TYPE_CHECKING:
    import pyopencl as cl


def request_here(recipe: Recipe, context: cl.Context) -> BuildRequest:
    """The recipe's request, with this installation's paths in place of its maker's."""
    local_options = internals.local_options(context.devices[0]) if recipe.local_options else b""

    def moved(request: BuildRequest) -> BuildRequest:
        options = request.options.replace(recipe.local_options, local_options)
        staged = []
        for old, files in request.staged:
            staged.append((new := staging.directory_of(files), files))
            options = options.replace(os.fsencode(old), os.fsencode(new))
        inputs = tuple(map(moved, request.inputs))
        return request._replace(options=options, staged=tuple(staged), inputs=inputs)

    return moved(recipe.request)


def compiler_of(
    request: BuildRequest, context: cl.Context, obtain: Callable[[PyopenclCompiler], Result[Raw]]
) -> PyopenclCompiler:
    """`obtain` makes the inputs of a link."""
    made = [obtain(compiler_of(each, context, obtain)) for each in request.inputs]
    inputs = [(each.program, dict(zip(context.devices, each.keys, strict=False))) for each in made]
    loaded = [(place, request.inputs[place]) for place, each in enumerate(made) if each.entries]
    return PyopenclCompiler(request, context, None, inputs, loaded)
