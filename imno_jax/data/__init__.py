"""The named cases; generating, reading and splitting trajectories."""
