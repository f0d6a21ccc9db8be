"""Flax modules from which the models are built."""
