"""Files, locks, processes and threads, and what differs between operating systems."""
