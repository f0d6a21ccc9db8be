"""What the fields are, and how users' arrays map to a network's."""
