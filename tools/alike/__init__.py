"""`make alike`: generated programs must behave alike with the cache and without.

sequences.py   draws a sequence of OpenCL calls from a seed
sources.py     has the kernels, the SPIR-V and the options that sequences use
player.py      plays a sequence in a process of its own, through one of the two doors
native.py      makes the calls as a C program would, for the layer
hooked.py      makes the calls through pyopencl, for the hook
trial.py       plays a sequence plain, cold, warm and on a new machine, and shrinks a failure
variables.py   has the values with which the drivers' harmless variables are tried
"""
