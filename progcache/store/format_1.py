"""Format 1 of the store: the names of its files, its secrets, and the recipes of its hook.

Format 1 stored the value of every variable whose name began like a driver's variable, such as
NEO4J_PASSWORD. The migration masks those values once. A store or bundle that is not migrated is
masked each time it is read.
"""

import json
import re

from progcache import drivers
from progcache.values import reasons
from progcache.values.recipe import Recipe
from progcache.values.request import ANY_CALLER, BuildRequest, first_kernel

JOURNALS = ("uses-1.log.old", "uses-1.log")
FILES = (*JOURNALS, "scans-1.log", "damaged.sqlite")


def masked_ingredients(text: str) -> str:
    try:
        shown = drivers.masked(json.loads(text), drivers.VARIABLE)
    except (ValueError, TypeError, AttributeError):  # the text is damaged, so show nothing of it
        shown = {}
    return json.dumps(shown, separators=(",", ":"))


def masked_recipe(encoded: bytes) -> bytes:
    recipe = Recipe.decode(encoded)
    if recipe is None or (shown := drivers.masked(recipe.code_variables)) == recipe.code_variables:
        return encoded
    return recipe._replace(code_variables=shown).encode()


def masked_detail(reason: str, detail: str) -> str:
    """Cuts an event's text short where it quotes the old and new value of an unknown variable."""
    if reason in (reasons.VARIABLE_CHANGED.name, reasons.READ_ONLY.name):
        for quoted in re.finditer(r"""(?:^|; )(\S+) ['"]""", detail):
            if not drivers.is_known(quoted[1]):
                return detail[: quoted.end(1)] + " changed"
    return detail


def may_be_the_hooks(request: BuildRequest) -> bool:
    """The first release's hook named a program after its first kernel and its caller's package."""
    if request.inputs:
        return all(map(may_be_the_hooks, request.inputs))
    is_unnamed = request.kind != "text" or request.name == first_kernel(request.code)
    is_of_the_api = request.code_hash or request.staged or request.argument_info
    return is_unnamed and not is_of_the_api and request.module != ANY_CALLER


def as_hooked_today(request: BuildRequest) -> BuildRequest:
    inputs = tuple(map(as_hooked_today, request.inputs))
    return request._replace(module=ANY_CALLER, caller=request.module, inputs=inputs)
