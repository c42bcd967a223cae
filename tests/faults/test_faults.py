"""The short version of `python -m tests.faults run`."""

from contextlib import ExitStack

import pytest

from midas import SessionAbortedError, SessionNotFoundError
from midas_client import AsyncClient, Client
from tests.conftest import eventually
from tests.faults.fleet import HAPROXY, start_balancer
from tests.faults.run import FAULTS, Run

pytestmark = pytest.mark.skipif(not HAPROXY, reason="haproxy is not installed")


@pytest.fixture
def http2_balancer(server, tmp_path):
    with ExitStack() as running:
        ports = [each.rpartition(":")[2] for each in (server.address, server.metrics)]
        yield start_balancer(tmp_path, running, [ports])[1]


def test_no_turn_is_lost_doubled_or_changed(tmp_path):
    run = Run(tmp_path, seed=1, calls=20, pause=0.2, outage=0.7)
    run.through("standalone", 0, set(FAULTS) - {"rolling_restart"})  # the model upgrade is one
    # A Cluster each: on Redis 7.0, a failover just after resharding can leave the nodes at odds over a moved slot.
    for fault in ("resharding", "master_killed"):
        run.through("cluster", 0, {fault})
    report = run.ledger.report()
    assert report["failures"] == []
    assert len(report["faults"]) == 13
    assert min(report["turns_sent"], report["reconnects"], report["histories_checked"]) > 0


def test_refusals_get_through_a_balancer_that_drops_them(http2_balancer, server):
    with Client(http2_balancer) as client, Client(server.address) as rival:
        with pytest.raises(SessionNotFoundError), client.session("never-made", "resume"):
            pass
        session = client.session()
        session.user("hello")
        rival.tag_turn(session.id, "it is mine now")
        with pytest.raises(SessionAbortedError):
            eventually(lambda: not session.user("hello"))


async def test_refusals_get_through_to_asyncio_too(http2_balancer):
    async with AsyncClient(http2_balancer) as client:
        with pytest.raises(SessionNotFoundError):
            await client.session("never-made", "resume")
