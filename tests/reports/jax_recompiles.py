"""A jitted step gets a new shape each time, so JAX compiles it again and keeps every executable.
Needs jax."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from _common import tick

EXPECT = {"kind": ["live"]}


def loss(weights, batch):
    for layer in weights:
        batch = jnp.tanh(batch @ layer)
    return jnp.mean(batch**2)


def main():
    step = jax.jit(jax.value_and_grad(loss))
    weights = [jnp.ones((64, 64)) / 64 for _ in range(3)]
    for length in itertools.count(1):
        batch = np.ones((length, 64), np.float32)
        step(weights, batch)[0].block_until_ready()  # culprit
        tick()


if __name__ == "__main__":
    main()
