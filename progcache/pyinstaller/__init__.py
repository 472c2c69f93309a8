"""Tells PyInstaller, through an entry point, where our hook for it is.

Every run of PyInstaller imports this, also for an application that does not use progcache.
"""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
