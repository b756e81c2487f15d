import enum, jax, os, json
class Tuning(enum.Enum):
    RUN_ONCE=1
    LOOP=2
OPT={Tuning.RUN_ONCE:{}, Tuning.LOOP:{}}
def tuning_for(*a): return Tuning.LOOP
def jit(f, tuning, **kw):
    return jax.jit(f, compiler_options=OPT[tuning] or None if tuning else None, **kw)
