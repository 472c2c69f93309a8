"""The names of format 1's files, and taking secrets out of what it holds.

The first release stored the value of every variable that began like a driver's, such as
NEO4J_PASSWORD. The migration masks them once. A store or bundle that is read in place is masked as
it is read.
"""

import json
import re

from progcache import drivers
from progcache.values import reasons
from progcache.values.recipe import Recipe

JOURNALS = ("uses-1.log.old", "uses-1.log")
FILES = (*JOURNALS, "scans-1.log", "damaged.sqlite")


def masked_ingredients(text: str) -> str:
    try:
        shown = drivers.masked(json.loads(text), drivers.VARIABLE)
    except (ValueError, TypeError, AttributeError):  # damaged, and of no use to explain
        shown = {}
    return json.dumps(shown, separators=(",", ":"))


def masked_recipe(encoded: bytes) -> bytes:
    recipe = Recipe.decode(encoded)
    if recipe is None or (shown := drivers.masked(recipe.code_variables)) == recipe.code_variables:
        return encoded
    return recipe._replace(code_variables=shown).encode()


def masked_detail(reason: str, detail: str) -> str:
    """Of an event, which may quote a variable's old and new value."""
    if reason in (reasons.VARIABLE_CHANGED.name, reasons.READ_ONLY.name):
        for quoted in re.finditer(r"""(?:^|; )(\S+) ['"]""", detail):
            if not drivers.is_known(quoted[1]):
                return detail[: quoted.end(1)] + " changed"
    return detail
