"""`make bench`. Every figure is a median over fresh processes, beside its baseline from this run."""
