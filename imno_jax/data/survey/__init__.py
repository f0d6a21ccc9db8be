"""What the training split shows of itself, from one bounded pass over it."""
