"""Hold this device's attention kernel against XLA, and time both. It fails if they disagree.

A CPU has no fused kernel, so there both of them are interpreted, on short rows and untimed.
"""

import functools
import itertools
import json
import sys
import time

import jax
import jax.numpy as jnp

from xlmindic.config.training import ModelConfig
from xlmindic.core.errors import first_line
from xlmindic.core.mesh import make_mesh
from xlmindic.models.attention import attend
from xlmindic.models.attention.choice import TOLERANCES, Case, disagreement, kernel_for
from xlmindic.models.config import XLA, Kernel
from xlmindic.models.families import encoder_config
from xlmindic.report.terminal import print_table

TOKENS, HEADS, REPEATS = 32 * 1024, 12, 10


def milliseconds(kernel, case):
    """Forward and backward, on rows that each hold one text."""
    shape = (TOKENS // case.length, case.length)
    x = jax.random.normal(jax.random.key(0), (*shape, HEADS, case.head_size), jnp.dtype(case.dtype))

    @jax.jit
    def run(x, documents):
        options = {"window": case.window, "rate": case.rate, "key": jax.random.key(0), "kernel": kernel}
        return jax.vjp(functools.partial(attend, documents=documents, **options), x, x, x)[1](x)

    jax.block_until_ready(run(x, documents := jnp.ones(shape, int)))
    started = time.perf_counter()
    for _ in range(REPEATS):
        gradients = run(x, documents)
    jax.block_until_ready(gradients)
    return 1000 * (time.perf_counter() - started) / REPEATS


def cases(kernel):
    """The second length is no multiple of a block."""
    long, odd = (256, 150) if kernel.interpret else (1024, 700)
    for window, (length, dtype) in itertools.product((None, 64), ((long, "bfloat16"), (odd, "float32"))):
        yield Case(length, 64, window, dtype)
    if kernel.name == "flash":
        yield Case(odd, 32, None, "bfloat16", rate=0.1)


def check(kernel, mesh, case):
    found = {"kernel": kernel.name, **case._asdict(), "ok": False}
    try:
        found["error"] = disagreement(kernel, mesh, case)
        found["ok"] = found["error"] <= TOLERANCES[case.dtype]
        if not kernel.interpret and case.dtype == "bfloat16":
            found |= {"ms": milliseconds(kernel, case), "xla_ms": milliseconds(XLA, case)}
    except Exception as error:  # each compiler has errors of its own
        found |= {"ok": False, "failure": first_line(error)}
    return found


def main():
    mesh = make_mesh(jax.local_devices()[:1])
    own = kernel_for(encoder_config(ModelConfig(), 1000, 512), mesh, training=False)
    if jax.default_backend() == "cpu":
        kernels = [Kernel("flash", interpret=True), Kernel("splash", interpret=True)]
    else:
        kernels = [] if own.name == "xla" else [own]
    results = [check(kernel, mesh, case) for kernel in kernels for case in cases(kernel)]
    columns = ["kernel", "length", "window", "dtype", "rate", "ok", "error", "ms", "xla_ms", "failure"]
    rows = [[f"{x:.3g}" if type(x) is float else str(x) for x in map(each.get, columns)] for each in results]
    print_table(f"Attention on {jax.devices()[0].device_kind} is by {own}", columns, rows)
    print(
        json.dumps(
            {"attention": str(own), "interpreted": any(k.interpret for k in kernels), "cases": results}
        )
    )
    sys.exit(not all(each["ok"] for each in results))


if __name__ == "__main__":
    main()
