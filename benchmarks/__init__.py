"""`make bench`. Each figure is a median over fresh processes, beside this run's baseline."""
