"""Finding the equation of periodic data, by fitting a few generic terms through the integrator."""
