"""The local store. A hit needs only `read` and `journal`; other work opens a `write.Store`."""
