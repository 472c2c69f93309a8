"""For working on progcache: what the demo, the tests and the benchmark have in common."""
