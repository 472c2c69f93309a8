"""Reads whole records and recipes from a bundle, and checks their signatures."""

from __future__ import annotations

from progcache.bundles.bundle import Bundle
from progcache.store.catalog import Catalog
from progcache.values.record import Record


class _CheckedCatalog(Catalog):
    """Hands out only recipes that a trusted key signed, because a recipe is code too."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        self._bundle = bundle

    def encoded_recipe(self, key: str) -> bytes | None:
        return record.recipe if (record := record_in(self._bundle, key)) else None


def catalog_of(bundle: Bundle) -> Catalog:
    return Catalog(bundle) if bundle.trusted is None else _CheckedCatalog(bundle)


def record_in(bundle: Bundle, key: str) -> Record | None:
    """Returns the record with its recipe. It is read once, so the result is what was checked."""
    record = next(Catalog(bundle).records([key], with_recipes=True), None)
    return record and checked(bundle, key, record)


def checked(bundle: Bundle, key: str, record: Record) -> Record:
    """Adds its signature and its signer to a record that was read with its recipe."""
    assert record.entry
    signature, signer = bundle.signature(key), None  # a bundle's `signer` column could be forged
    if signature or bundle.trusted is not None:
        if not record.is_whole or record.label.key != key:
            raise bundle.refusal("is damaged")
        signer = bundle.signer_of(key, record.entry, record.recipe, signature)
    return record._replace(origin="imported", signer=signer, signature=signature)
