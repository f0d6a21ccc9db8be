"""Equations that the library does not ship, solved here by a scheme of another kind.

Each is a `System`: a function that makes runs, and the coefficients that a fit should find.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import fft


@dataclass(frozen=True)
class System:
    """u_t = linear(k) û + nonlinear(u), on a periodic line or square. Channels come first."""

    shape: tuple[int, ...]
    length: float
    dt: float
    substeps: int
    linear: Callable
    nonlinear: Callable
    initial: Callable
    names: tuple[str, ...] = ("u",)
    outer: Callable = np.ones_like
    truth: tuple[dict[str, float], ...] = field(default=())

    def runs(self, count, frames=101, seed=0):
        """Named arrays with their coordinates, from a Runge-Kutta scheme in integrating factors."""
        space = tuple(range(-len(self.shape), 0))
        axes = [2 * np.pi * fft.fftfreq(n, self.length / n) for n in self.shape]
        k2 = sum(k**2 for k in np.meshgrid(*axes, indexing="ij"))
        rng, h = np.random.default_rng(seed), self.dt / self.substeps

        def noise(scale):
            """A smooth random field of unit variance, with features of about that size."""
            white = fft.fftn(rng.standard_normal((count, *self.shape)), axes=space)
            u = fft.ifftn(white * np.exp(-k2 * scale**2), axes=space).real
            return u / u.std()

        def rate(v):
            u = fft.ifftn(v, axes=space)
            u = u if np.iscomplexobj(first) else u.real
            return self.outer(k2) * fft.fftn(np.asarray(self.nonlinear(*u)), axes=space)

        first = np.asarray(self.initial(noise))
        half, v, out = (
            np.exp(h / 2 * np.asarray(self.linear(k2)))[:, None],
            fft.fftn(first, axes=space),
            [],
        )
        for _ in range(frames):
            out.append(fft.ifftn(v, axes=space))
            for _ in range(self.substeps):
                a = rate(v)
                b = rate(half * (v + h / 2 * a))
                c = rate(half * v + h / 2 * b)
                d = rate(half * (half * v + h * c))
                v = half * (half * (v + h / 6 * a) + h / 3 * (b + c)) + h / 6 * d
        u = np.stack(out, axis=2)
        u = u.astype("complex64") if np.iscomplexobj(first) else u.real.astype("float32")
        grid = {x: np.arange(n) * self.length / n for x, n in zip("xyz", self.shape, strict=False)}
        return dict(zip(self.names, u, strict=True)) | grid | {"t": self.dt * np.arange(frames)}


def _ginzburg_landau(b, c):
    real = {"Re u": 1, "Re u_xx": 1, "Im u_xx": -b}
    real |= {"Re u³": -1, "Re u Im u²": -1, "Re u² Im u": c, "Im u³": c}
    imaginary = {"Im u": 1, "Im u_xx": 1, "Re u_xx": b}
    imaginary |= {"Im u³": -1, "Re u² Im u": -1, "Re u Im u²": -c, "Re u³": -c}
    return System(
        (256,), 50.0, 0.1, 20,
        lambda k2: [1 - (1 + 1j * b) * k2],
        lambda u: [-(1 + 1j * c) * np.abs(u) ** 2 * u],
        lambda noise: [0.5 * (noise(1.5) + 1j * noise(1.5))],
        truth=(real, imaginary),
    )  # fmt: skip


SYSTEMS = {
    "cahn_hilliard": System(
        (64, 64), 32.0, 0.5, 100,
        lambda k2: [k2 - k2**2],
        lambda u: [u**3],
        lambda noise: [0.2 * noise(1.2)],
        outer=np.negative,
        truth=({"Δu": -1, "Δ²u": -1, "Δ(u³)": 1},),
    ),
    "ginzburg_landau": _ginzburg_landau(2.0, -1.0),
    "fitzhugh_nagumo": System(
        (64, 64), 32.0, 0.25, 10,
        lambda k2: [-k2, -0.5 * k2],
        lambda u, v: [u - u**3 - v, 0.1 * (u - 0.5 * v + 0.1)],
        lambda noise: [0.5 * noise(2.0), 0.3 * noise(2.0)],
        ("u", "v"),
        truth=({"u": 1, "Δu": 1, "u³": -1, "v": -1}, {"": 0.01, "u": 0.1, "v": -0.05, "Δv": 0.5}),
    ),
    "swift_hohenberg": System(
        (64, 64), 10 * np.pi, 0.5, 40,
        lambda k2: [0.3 - (1 - k2) ** 2],
        lambda u: [0.5 * u**2 - u**3],
        lambda noise: [0.3 * noise(1.0)],
        truth=({"u": -0.7, "Δu": -2, "Δ²u": -1, "u²": 0.5, "u³": -1},),
    ),
    "gray_scott": System(
        (64, 64), 0.5, 10.0, 20,
        lambda k2: [-2e-5 * k2, -1e-5 * k2],
        lambda u, v: [0.04 * (1 - u) - u * v**2, u * v**2 - 0.1 * v],
        lambda noise: [1 - 0.5 * (spots := 1 / (1 + np.exp(2 - 2 * noise(0.04)))), 0.4 * spots],
        ("u", "v"),
        truth=({"": 0.04, "u": -0.04, "Δu": 2e-5, "u v²": -1}, {"v": -0.1, "Δv": 1e-5, "u v²": 1}),
    ),
    # No sum of the library's terms is either of these reactions.
    "budworm": System(
        (128,), 50.0, 0.25, 10,
        lambda k2: [0.5 - 0.3 * k2],
        lambda u: [-0.05 * u**2 - u**2 / (1 + u**2)],
        lambda noise: [2 * np.exp(0.6 * noise(1.5))],
    ),
    "saturating": System(
        (128,), 50.0, 0.25, 10,
        lambda k2: [-0.3 * k2],
        lambda u: [np.sin(3 * u) - u / (1 + u**2)],
        lambda noise: [1.5 * noise(1.5)],
    ),
}  # fmt: skip
