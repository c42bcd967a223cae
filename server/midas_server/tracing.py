"""Optional OpenTelemetry traces: a span for each call, and one for each turn of a stream."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from midas import InvalidInputError
from midas.v1 import dialog_acts_pb2 as pb


class Tracer:
    """Sampling, headers and the rest follow the standard OTEL_* variables."""

    def __init__(self, endpoint: str) -> None:
        try:
            import_module("opentelemetry.exporter.otlp.proto.http")
        except ImportError:
            raise InvalidInputError("--otlp-endpoint needs midas-dialog's `otel` extra: install it") from None
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        resource = Resource.create({"service.name": "midas"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource)
        url = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, timeout=2)))
        self._tracer = self._provider.get_tracer("midas")

    def call(self, method: str, metadata: Mapping[str, Any]) -> "CallSpan":
        return CallSpan(self._tracer, method, metadata)

    def close(self) -> None:
        self._provider.shutdown()


class CallSpan:
    """Joins the caller's trace if the call has a `traceparent` header."""

    def __init__(self, tracer: Any, method: str, metadata: Mapping[str, Any]) -> None:
        from opentelemetry import propagate, trace

        self._tracer, self._trace = tracer, trace
        attributes = {"rpc.system": "grpc", "rpc.service": "midas.v1.DialogActs", "rpc.method": method}
        self._span = tracer.start_span(
            f"midas.v1.DialogActs/{method}", propagate.extract(metadata), trace.SpanKind.SERVER, attributes
        )

    def turn(self, result: pb.Result, started_ns: int) -> None:
        attributes = {"midas.turn": result.turn, "midas.acts": list(result.acts), "midas.duplicate": result.duplicate}
        parent = self._trace.set_span_in_context(self._span)
        self._tracer.start_span("turn", parent, attributes=attributes, start_time=started_ns).end()

    def end(self, status: str) -> None:
        if status != "OK":
            self._span.set_status(self._trace.StatusCode.ERROR, status)
        self._span.end()
