"""The trainer: plan, feed, losses, optimisers, loop and checkpoints."""
