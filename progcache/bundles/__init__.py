"""Bundles: local files of entries, which builds read in place."""
