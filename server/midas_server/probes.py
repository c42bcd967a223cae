"""Plain HTTP for operators: /metrics, /livez and /readyz. Its own threads answer even when the event loop is stuck."""

import threading
import time
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.multiprocess import MultiProcessCollector

from midas_server import metrics
from midas_server.config import Address

#: Seconds without a beat after which the event loop counts as stuck.
_STUCK = 10


class Probes:
    def __init__(self) -> None:
        self.ready = False
        self.beat = time.monotonic()

    def listen(self, address: Address, shared: bool) -> None:
        """Workers share the port, and each reports the metrics of all."""
        probes, collected = self, CollectorRegistry() if shared else metrics.REGISTRY
        if shared:
            MultiProcessCollector(collected)  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=collected)

        class Handler(MetricsHandler):
            registry = collected
            timeout = 10

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                if path == "/metrics":
                    super().do_GET()
                    return
                alive = time.monotonic() - probes.beat < _STUCK
                well = {"/livez": alive, "/readyz": alive and probes.ready}.get(path)
                self.send_response(404 if well is None else 200 if well else 503)
                self.end_headers()

        class Server(ThreadingHTTPServer):
            address_family = address.family
            allow_reuse_port = shared

            def handle_error(self, request: object, client_address: object) -> None:
                """A prober that hangs up is not worth a traceback."""

        self.beat = time.monotonic()
        threading.Thread(target=Server(address, Handler).serve_forever, name="midas-probes", daemon=True).start()
