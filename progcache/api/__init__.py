"""The explicit API: `Cache`, `ProgramSource` and `Registry`."""
