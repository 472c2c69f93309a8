"""A registry of 64 programs, for `progcache warm --jobs`."""

from progcache import ProgramSource, Registry

CODE = """
__kernel void series(__global float *x) {
    float v = x[get_global_id(0)];
    #pragma unroll
    for (int i = 1; i <= 20; i++)
        v = sin(v * i + SEED) + pow(fabs(v), 1.0f / i) + atan2(v, (float)i);
    x[get_global_id(0)] = v;
}"""

registry = Registry()
registry.add(ProgramSource("bench", "series", CODE), [[f"-DSEED={seed}"] for seed in range(64)])
