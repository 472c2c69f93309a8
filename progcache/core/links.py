"""A link that compiles, from objects that were hits.

On some drivers a loaded object has lost what the linker needs. And a link counts as built here, so
that it is trusted and may be signed, which it must not be with another machine's object in it. In
both cases the link does the compiles that those hits had spared.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from progcache.core.build import Build, Keys, P
from progcache.core.compilation import salt_of
from progcache.core.device import Device
from progcache.key import Key
from progcache.model import reasons
from progcache.model.errors import Uncacheable
from progcache.model.request import BuildRequest

if TYPE_CHECKING:
    from progcache.core.interfaces import Compiler


def replace_loaded_inputs(
    link: Build, compiler: Compiler[P], was_built_here: Callable[[Key, Device], bool] | None = None
) -> None:
    """Raises Uncacheable if an input can no longer be compiled as it was. It then stays loaded.

    `was_built_here` is for a link that will be stored.
    """
    for place, request in link.loaded_inputs:
        if all(
            not device.driver.loaded_objects_differ
            and (not was_built_here or (key and was_built_here(key, device)))
            for key, device in zip(link.input_keys[place], link.devices, strict=True)
        ):
            continue
        program, keys = _from_source(request, link, compiler)
        for key, then in zip(keys, link.input_keys[place], strict=True):
            digests = (key.digest, key.in_format_1(request.module).digest)
            if then is None or then.digest not in digests or then.c_library != key.c_library:
                raise _changed(request)
        compiler.replace_input(place, program)


def _from_source(request: BuildRequest, link: Build, compiler: Compiler[P]) -> tuple[P, Keys]:
    inputs = [_from_source(each, link, compiler) for each in request.inputs]
    input_keys = tuple(keys for _, keys in inputs)
    build = Build(request, link.devices, input_keys=input_keys, directory=link.directory)
    keys = build.keys()
    options = build.options + salt_of(build, keys)
    program = compiler.compile_input(request, options, [program for program, _ in inputs])
    if program is None or build.keys() != keys:
        raise _changed(request)
    return program, keys


def _changed(request: BuildRequest) -> Uncacheable:
    return Uncacheable(
        reasons.INPUT_CHANGED, f"a header of {request.label} changed before the link"
    )
