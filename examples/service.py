"""An image-processing service on loopback. Its filters may be edited and added while it runs.

    python examples/service.py --port 8000
    GET  /ready                                   200, or 503 while warming or if that failed
    GET  /counts                                  the cache's hits and misses
    POST /median,blur,edges?width=640&height=480  8-bit grey pixels in, the same out

With --plain it uses pyopencl alone, for comparison.
"""

import argparse
import json
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pyopencl as cl

import progcache

KERNELS = Path(__file__).with_name("kernels")
MAX_PIXELS = 1 << 26

registry = progcache.Registry()  # also for `progcache warm --registry examples.service:registry`
registry.add_directory("filters", KERNELS)


class Filters:
    def __init__(self):
        self.context = cl.create_some_context(interactive=False)
        self.cache = progcache.Cache(registry=registry)
        self.warming = self.cache.warm(self.context)

    def kernel(self, name):
        """Each request gets kernels of its own, so threads need no lock around their arguments."""
        return self.cache.kernels(self.context, f"filters/{name}")[name]

    def apply(self, names, pixels, width, height):
        queue, result = cl.CommandQueue(self.context), np.frombuffer(pixels, np.uint8).copy()
        source = cl.Buffer(self.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=result)
        target = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, result.size)
        for name in names:
            self.kernel(name)(queue, (width, height), None, source, target)
            source, target = target, source
        cl.enqueue_copy(queue, result, source)
        return result.tobytes()

    def state(self):
        if not self.warming.done():
            return "warming"
        failed = self.warming.result().failed  # progcache has logged why
        return f"broken: {', '.join(sorted(failed))}" if failed else "ready"

    def counts(self):
        return self.cache.counts()._asdict()


class PlainFilters(Filters):
    def __init__(self):
        self.context = context = cl.create_some_context(interactive=False)
        self.build = cache(lambda code: cl.Program(context, code).build(["-I", str(KERNELS)]))

    def kernel(self, name):
        return cl.Kernel(self.build((KERNELS / f"{name}.cl").read_text()), name)

    def state(self):
        return "ready"

    def counts(self):
        return {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/ready":
            state = self.server.filters.state()
            self.reply(200 if state == "ready" else 503, f"{state}\n".encode())
        elif self.path == "/counts":
            self.reply(200, json.dumps(self.server.filters.counts()).encode())
        else:
            self.reply(404, b"not found\n")

    def do_POST(self):
        url = urlsplit(self.path)
        names = url.path.strip("/").split(",")
        try:
            width, height = (int(parse_qs(url.query)[side][0]) for side in ("width", "height"))
            size = int(self.headers.get("Content-Length", 0))
        except (KeyError, ValueError):
            return self.reply(400, b"give width and height as whole numbers\n")
        if not 0 < size <= MAX_PIXELS:
            return self.reply(400, b"send between 1 and %d pixels\n" % MAX_PIXELS)
        pixels = self.rfile.read(size)
        if width <= 0 or len(pixels) != width * height:
            return self.reply(400, b"the body must hold width times height bytes\n")
        if not all(f"filters/{name}" in registry for name in names):
            return self.reply(404, f"there are only {', '.join(registry)}\n".encode())
        try:
            return self.reply(200, self.server.filters.apply(names, pixels, width, height))
        except cl.Error as error:  # a compile error names the filter's file and line
            return self.reply(500, f"{error}\n".encode())
        except KeyError:
            return self.reply(500, b"a filter's file must have a kernel of its name\n")

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    parser.add_argument("--plain", action="store_true", help="do without progcache")
    arguments = parser.parse_args()
    with ThreadingHTTPServer(("127.0.0.1", arguments.port), Handler) as server:
        server.filters = PlainFilters() if arguments.plain else Filters()
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
