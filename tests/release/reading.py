"""Reads stores and bundles in a way that works under every release."""

import sqlite3
from contextlib import closing
from pathlib import Path

FIXTURES = Path(__file__).with_name("fixtures")
BUNDLES = {"plain.bundle": (), "recipes.bundle": ("--recipes",)}
COMMANDS = ("stats", "list", "explain", "verify")


def rows(path, query):
    """Leaves no file beside the database."""
    with closing(sqlite3.connect(f"{Path(path).as_uri()}?immutable=1", uri=True)) as database:
        return database.execute(query).fetchall()


def recipes_of(path, decode):
    """Returns each recipe as text, by key, with only the fields that every release has."""

    def fields(request):
        return [*request[:10], [fields(each) for each in request[10]]]

    found = {key: decode(data) for key, data in rows(path, "SELECT key, recipe FROM recipes")}
    return {key: ascii([fields(recipe[0]), *recipe[1:7]]) for key, recipe in found.items()}
