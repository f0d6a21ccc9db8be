"""Equations, their random initial states, and the integrator that serves them all."""

from imno_jax.pdes.equation import Equation, Resolution
from imno_jax.pdes.etdrk import advance, graded_start

__all__ = ["Equation", "Resolution", "advance", "graded_start"]
