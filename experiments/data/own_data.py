"""Three kinds of users' data, trained with defaults: python experiments/data/own_data.py [NAME]."""

import sys

import jax.numpy as jnp
import numpy as np

import imno_jax
from imno_jax.pdes.random_fields import gaussian


def forced_drift(rng):
    """Two reacting, drifting, steadily forced channels on 45x30 points, with means near 100."""
    grid = imno_jax.Grid((45, 30), (3 * np.pi, 2 * np.pi))

    def equation(grid):
        x, y = grid.points
        force = grid.forward(np.stack([np.sin(2 * x / 3) * np.cos(y), np.cos(2 * y)]))

        def nonlinear(spectrum):
            a, b = grid.inverse(spectrum)
            return 0.3 * force + grid.forward(jnp.stack([-b - 0.3 * a**3, a - 0.3 * b**3]))

        dx, dy = grid.gradient
        return imno_jax.Equation(grid, 0.05 * grid.laplacian - dx - 0.5 * dy, nonlinear)

    def initial(rng, grid):
        return np.stack([gaussian(rng, grid, 0.2 * np.exp(grid.laplacian / 6)) for _ in "ab"], -1)

    case = imno_jax.Case("drift", equation, initial, grid, dt=0.2, channels=("a", "b"))
    u0 = np.stack([case.draw(rng) for _ in range(30)])
    return np.asarray(imno_jax.simulate(case, u0, 20)) + np.array([100, 95])


def long_ks(rng):
    """One chaotic Kuramoto-Sivashinsky run of 2,001 frames, as (time, x)."""
    u0 = rng.standard_normal((1, 64, 1))
    u = imno_jax.simulate("ks_8pi", u0 - u0.mean(), 2200, length=22.0, dt=0.5)
    return np.asarray(u[0, 200:, :, 0])


def walled_heat(rng):
    """The heat equation between walls held at zero, on 65 points that include both."""
    k, x, t = np.pi * np.arange(1, 9), np.linspace(0, 1, 65), 0.002 * np.arange(21)[:, None]
    amplitudes = rng.standard_normal((100, 1, 8)) / np.arange(1, 9)
    return (amplitudes * np.exp(-(k**2) * t)) @ np.sin(np.outer(k, x))


if __name__ == "__main__":
    imno_jax.use_all_cores()
    for make in (forced_drift, long_ks, walled_heat):
        if make.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            imno_jax.fit(make(np.random.default_rng(0)), workdir=f"runs/{make.__name__}")
            print(f"{make.__name__}: see runs/{make.__name__}/report.html")
