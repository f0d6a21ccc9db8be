"""Write three problems for `problems.py`: python experiments/models/own_problems.py FOLDER."""

import sys
from pathlib import Path

import numpy as np
from scipy.fft import dstn, idstn


def cavity(rng, reynolds, n=31, frames=31, dt=0.1, substeps=20):
    """Vorticity in a square whose lid slides at 16 x² (1 - x)², from a few random eddies.

    ω_t + u·∇ω = Δω / Re and Δψ = -ω, by central differences, with Thom's vorticity at the walls.
    """
    h, k = 1 / (n + 1), np.arange(1, n + 1)
    lid = 16 * (h * k) ** 2 * (1 - h * k) ** 2
    eigenvalues = (2 / h * np.sin(np.pi * h * k / 2)) ** 2
    inverse = 1 / (eigenvalues[:, None] + eigenvalues)

    def rate(w):
        psi = np.pad(
            idstn(inverse * dstn(w, 1, axes=(1, 2)), 1, axes=(1, 2)), [(0, 0), (1, 1), (1, 1)]
        )
        w = np.pad(w, [(0, 0), (1, 1), (1, 1)])
        w[:, [0, -1]] = -2 / h**2 * psi[:, [1, -2]]
        w[:, :, [0, -1]] = -2 / h**2 * psi[:, :, [1, -2]]
        w[:, 1:-1, -1] -= 2 / h * lid
        (psi_x, psi_y), (w_x, w_y) = (np.gradient(f, h, axis=(1, 2)) for f in (psi, w))
        curvature = np.diff(w, 2, axis=1)[:, :, 1:-1] + np.diff(w, 2, axis=2)[:, 1:-1]
        return (psi_x * w_y - psi_y * w_x)[:, 1:-1, 1:-1] + curvature / h**2 / reynolds[
            :, None, None
        ]

    waves = np.sin(np.pi * h * np.outer(k[:3], k))
    w = waves.T @ rng.normal(0, 1.5, (len(reynolds), 3, 3)) @ waves
    return {"vorticity": integrate(rate, w, frames + 3, dt, substeps)[:, 3:], "reynolds": reynolds}


def dam_break(rng, count, n=32, frames=26, dt=0.02, substeps=6):
    """Shallow water in a closed square, after a round dam of random place and size has gone.

    The channels are the depth and the two momenta. The fluxes are Rusanov's, with g = 1.
    """
    x, y = np.meshgrid(*[(np.arange(n) + 0.5) / n] * 2, indexing="ij")
    cx, cy = rng.uniform(0.3, 0.7, (2, count, 1, 1))
    radius = rng.uniform(0.1, 0.25, (count, 1, 1))
    depth = 1.5 - 0.5 * np.tanh(n * (np.hypot(x - cx, y - cy) - radius))

    def rate(q):
        change = 0
        for axis in (1, 2):
            ghosts = np.take(q, [0, -1], axis) * np.where(np.arange(3) == axis, -1, 1)
            p = np.concatenate([ghosts.take([0], axis), q, ghosts.take([1], axis)], axis)
            speed = p[..., [axis]] / p[..., :1]
            flux = speed * p + (np.arange(3) == axis) * p[..., :1] ** 2 / 2
            left, right = (
                np.take(np.stack([p, flux]), np.arange(n + 1) + i, axis + 1) for i in (0, 1)
            )
            fastest = np.abs(speed) + np.sqrt(p[..., :1])
            fastest = np.maximum(*(fastest.take(np.arange(n + 1) + i, axis) for i in (0, 1)))
            change -= (
                n * np.diff(left[1] + right[1] - fastest * (right[0] - left[0]), axis=axis) / 2
            )
        return change

    start = np.stack([depth, 0 * depth, 0 * depth], axis=-1)
    return {"q": integrate(rate, start, frames, dt, substeps)}


def reactor(rng, count, n=64, frames=41, dt=0.05, substeps=25):
    """A tubular reactor with a varying feed, in which c burns and T rises by Arrhenius's law.

    c_t + c_x = c_xx / 50 - r and T_t + T_x = T_xx / 50 + 2 r - T,
    with r = Da c exp(T / (1 + T / 10)).
    """
    damkohler = rng.uniform(0.4, 1.2, count)
    feed = rng.uniform(0.3, 1, (count, frames // 5 + 1)).repeat(5, axis=1)[:, :frames]

    def rate(u, inflow):
        p = np.concatenate([np.stack([inflow, 0 * inflow], -1)[:, None], u, u[:, -1:]], axis=1)
        burning = damkohler[:, None] * u[..., 0] * np.exp(u[..., 1] / (1 + u[..., 1] / 10))
        transport = n**2 / 50 * np.diff(p, 2, axis=1) - n * np.diff(p, axis=1)[:, :-1]
        return transport + np.stack([-burning, 2 * burning - u[..., 1]], axis=-1)

    u = [rng.uniform(0, 0.8, (count, 1, 2)) * np.ones((n, 1))]
    for inflow in feed.T[:-1]:
        u.append(integrate(lambda u, inflow=inflow: rate(u, inflow), u[-1], 2, dt, substeps)[:, 1])
    c, temperature = np.moveaxis(np.stack(u, axis=1), -1, 0)
    return {"c": c, "T": temperature, "feed": feed, "damkohler": damkohler}


def integrate(rate, u, frames, dt, substeps):
    """Heun's method."""
    kept, h = [u], dt / substeps
    for _ in range(frames - 1):
        for _ in range(substeps):
            slope = rate(u)
            u = u + h / 2 * (slope + rate(u + h * slope))
        kept.append(u)
    return np.stack(kept, axis=1).astype(np.float32)


if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    problems = {
        "cavity": cavity(rng, np.repeat([100.0, 150, 200, 300, 400], 16)),
        "cavity_test": cavity(rng, np.repeat([125.0, 250, 350], 5)),
        "dam_break": dam_break(rng, 80),
        "dam_break_test": dam_break(rng, 15),
        "reactor": reactor(rng, 100),
        "reactor_test": reactor(rng, 20),
    }
    for name, arrays in problems.items():
        np.savez(folder / f"{name}.npz", **arrays)
