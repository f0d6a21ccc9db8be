"""The models: their interface, their rollout, and each architecture."""
