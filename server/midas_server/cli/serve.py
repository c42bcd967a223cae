"""`midas serve`."""

import os
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from midas_server.config import Address, Config
from midas_server.limits import SESSION_TTL, Limits

_FILE = click.Path(dir_okay=False, path_type=Path)
_COUNT = click.IntRange(1, 2**31)
_SECONDS = click.FloatRange(0, 10**9)


def _option(name: str, help: str, **settings: Any) -> Callable[[Any], Any]:
    variable = "MIDAS_" + name.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(name, envvar=variable, show_envvar=True, show_default=True, help=help, **settings)


def _limits(command: Any) -> Any:
    for limit in reversed(fields(Limits)):
        name = f"--max-{limit.name.replace('_', '-')}"
        command = _option(name, limit.metadata["help"], default=limit.default, type=_COUNT, metavar="N")(command)
    return command


@click.command()
@_option("--listen", "Port 0 takes a free one.", default="127.0.0.1:50051", metavar="HOST:PORT")
@_option("--redis", "Keep sessions here: redis[s][+sentinel|+cluster]://. Default: in the process.", metavar="URL")
@_option("--session-ttl", "Seconds that a session is kept.", default=SESSION_TTL, type=click.FloatRange(0.001, 10**9))
@_option(
    "--workers", "Processes that share the port. More than one needs --redis.", default=1, type=_COUNT, metavar="N"
)
@_option("--threads", "Model threads in each worker. Default: from the CPUs available.", type=_COUNT, metavar="N")
@_option("--device", "Where the classifier runs.", default="auto", type=click.Choice(["auto", "cpu", "cuda"], False))
@_option(
    "--model",
    "Serve this model too. May be repeated; the first is the default.",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
)
@_option("--shared-cache/--no-shared-cache", "Reuse the model's work across a tenant's turns.", default=True)
@_option("--tls-cert", "The server's certificate chain (PEM).", type=_FILE)
@_option("--tls-key", "The certificate's private key (PEM).", type=_FILE)
@_option("--tls-client-ca", "Require client certificates from this authority (PEM).", type=_FILE)
@_option("--api-keys-file", "Require API keys: TENANT:KEY on each line. Changes apply at once.", type=_FILE)
@_option("--api-keys", "The same, separated by commas. Use the variable: others can see arguments.", metavar="KEYS")
@_option("--insecure", "Listen beyond loopback without TLS and authentication.", is_flag=True)
@_option("--metrics-listen", "Serve /metrics, /livez and /readyz over HTTP.", metavar="HOST:PORT")
@_option("--otlp-endpoint", "Send OpenTelemetry traces to this OTLP/HTTP collector.", metavar="URL")
@_option("--log-level", "", default="info", type=click.Choice(["debug", "info", "warning", "error"], False))
@_option(
    "--log-format", "auto is text on a terminal.", default="auto", type=click.Choice(["auto", "json", "text"], False)
)
@_option("--drain-delay", "Seconds from SIGTERM until clients are told to move.", default=0, type=_SECONDS)
@_option("--drain-seconds", "Seconds that clients then have to move.", default=10, type=_SECONDS)
@_option(
    "--max-delay-ms",
    "Refuse new calls while live ones wait longer than this for results. 0: never.",
    default=100,
    type=click.IntRange(0),
    metavar="N",
)
@_limits
def serve(listen: str, metrics_listen: str | None, log_format: str, **options: Any) -> None:
    """Serve dialog acts over gRPC, until SIGTERM or Ctrl-C."""
    # gRPC's core would write a line, and not as JSON, for each failed handshake.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    from midas_server import workers

    limits = Limits(**{limit.name: options.pop(f"max_{limit.name}") for limit in fields(Limits)})
    if log_format == "auto":
        log_format = "text" if sys.stderr.isatty() else "json"
    probes = Address.resolve(metrics_listen) if metrics_listen else None
    workers.serve(Config(Address.resolve(listen), probes, log_format=log_format, limits=limits, **options))
