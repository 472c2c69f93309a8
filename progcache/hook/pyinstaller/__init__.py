"""Tells PyInstaller, through an entry point, where our hook for it is."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
