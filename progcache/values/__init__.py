"""The immutable values that the other folders pass to one another."""
