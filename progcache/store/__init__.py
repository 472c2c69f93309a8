"""The local store. `read` and `journal` serve a hit, and `write` serves everything else."""
