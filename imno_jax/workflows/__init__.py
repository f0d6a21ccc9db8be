"""Whole jobs: a run, a prediction, the papers' tables."""
