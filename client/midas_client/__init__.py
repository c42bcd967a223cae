"""The midas-dialog SDK. Results and errors are in `midas`."""

from midas_client.aio import AsyncClient, AsyncSession
from midas_client.connections import Tls
from midas_client.sync import Client, Session

__all__ = ["AsyncClient", "AsyncSession", "Client", "Session", "Tls"]
