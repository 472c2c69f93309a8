"""Photons in a cube of tissue. pip: pmcxcl, whose wheel brings ocl-icd 2.2.12 as its own loader."""

import numpy as np
import pmcxcl

result = pmcxcl.run(
    nphoton=20_000,
    isatomic=0,  # with other values, the kernel does not compile on Intel's CPU runtime
    optlevel=0,
    vol=np.ones((30, 30, 30), "uint8"),
    tstart=0,
    tend=5e-9,
    tstep=5e-9,
    srcpos=[15, 15, 0],
    srcdir=[0, 0, 1],
    prop=[[0, 0, 1, 1], [0.01, 1, 0.01, 1.37]],
)
print(f"absorbed {result['stat']['energyabs'] / result['stat']['energytot']:.1f}")
