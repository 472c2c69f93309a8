"""Keys without a driver."""

from progcache.key import Key
from progcache.key.identity import Identity, Includes
from progcache.values.request import BuildRequest

IDENTITY = Identity("", "", "", {}, b"", Includes())


def request_of(source, options=b""):
    source, options = (t if isinstance(t, bytes) else t.encode() for t in (source, options))
    return BuildRequest("m", "n", "build", "text", source, options)


def whole_key(source, options=b"", **more):
    return Key.of(request_of(source, options), IDENTITY, **more)
