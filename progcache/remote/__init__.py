"""Where entries come from besides the local store: bundles, and the shared store."""
