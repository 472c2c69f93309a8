"""Prepares a record to leave this machine, for a bundle or a shared store."""

from __future__ import annotations

from typing import TYPE_CHECKING

from progcache import drivers
from progcache.settings import Settings
from progcache.values.recipe import Recipe
from progcache.values.record import Record

if TYPE_CHECKING:
    from progcache.store.signing import Signer


def open_signer(chosen: Settings) -> Signer | None:
    if not chosen.signing_key:
        return None
    from progcache.store.signing import Signer

    return Signer(chosen.signing_key, chosen.trusted_keys)


def masked_recipe(encoded: bytes) -> bytes:
    """Hides what may be a secret. A recipe from another machine or release may still show one."""
    recipe = Recipe.decode(encoded)
    return encoded if recipe is None or (shown := _masked(recipe)) == recipe else shown.encode()


def _masked(recipe: Recipe) -> Recipe:
    return recipe._replace(code_variables=drivers.masked(recipe.code_variables))


def portable(record: Record, signer: Signer | None = None) -> Record:
    """Returns the record without this machine's details, signed if `signer` vouches for it."""
    signer = signer if signer and signer.vouches_for(record) else None
    if recipe := record.recipe and Recipe.decode(record.recipe):
        recipe = _masked(recipe)._replace(loader_variables={}, destination="", header_texts=())
    record = record._replace(recipe=recipe.encode() if recipe else None, origin=None, signer=None)
    return signer.signed(record) if signer else record
