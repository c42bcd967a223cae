"""One suite for every store."""

import asyncio
import uuid

import pytest

from midas import InvalidInputError, OverloadedError, UnavailableError
from midas_server.limits import Limits
from midas_server.stores import STAMP_BYTES, Write, key_of, new_token
from midas_server.stores.memory import MemoryStore
from midas_server.stores.redis import RedisStore
from tests.conftest import Redis, eventually, free_port


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    nodes = []
    try:
        for slots in ((0, 8191), (8192, 16383)):
            bus = free_port()
            nodes.append(Redis(tmp_path_factory.mktemp("node"), "--cluster-enabled", "yes", "--cluster-port", bus))
            nodes[-1].client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[1].port, bus)
        eventually(lambda: all(each.client.cluster("info")["cluster_state"] == "ok" for each in nodes))
        yield f"redis+cluster://127.0.0.1:{nodes[0].port},127.0.0.1:{nodes[1].port}"
    finally:
        for node in nodes:
            node.kill()


@pytest.fixture(scope="module")
def sentinel(tmp_path_factory, redis_server):
    folder = tmp_path_factory.mktemp("sentinel")
    (folder / "sentinel.conf").write_text(f"sentinel monitor main 127.0.0.1 {redis_server.port} 1\nrequirepass watch\n")
    watcher = Redis(folder, folder / "sentinel.conf", "--sentinel")
    yield f"redis+sentinel://127.0.0.1:{watcher.port}/main/1?sentinel_password=watch"
    watcher.kill()


@pytest.fixture(params=["memory", "redis", "sentinel", "cluster"])
def url(request, redis_server):
    plain = {"memory": "", "redis": redis_server.url}
    return plain[request.param] if request.param in plain else request.getfixturevalue(request.param)


@pytest.fixture
async def open_store(url):
    opened = []

    def open_store(ttl=60):
        opened.append(RedisStore(url, ttl) if url else MemoryStore(ttl, Limits()))
        return opened[-1]

    yield open_store
    for store in opened:
        await store.close()


def new_write(session=b"words"):
    return Write(key_of("", uuid.uuid4().hex), new_token(), 0, session)


async def test_only_the_owner_writes_and_a_late_repeat_undoes_nothing(open_store):
    store, first = open_store(), new_write()
    assert await store.read(first.key) is None
    assert await store.write(first)
    later = first._replace(number=10, session=b"\0\xffmore")
    assert await store.write(later)
    assert await store.write(first._replace(number=9))
    assert not await store.write(first._replace(owner=new_token()))
    assert await store.read(first.key) == later.value()


async def test_a_takeover_needs_the_stamp_that_is_there_now(open_store):
    store, first = open_store(), new_write()
    await store.write(first)
    taker = first._replace(owner=new_token(), replaces=first.value()[:STAMP_BYTES])
    await store.write(first := first._replace(number=1))
    assert not await store.write(taker)
    racers = [first._replace(owner=new_token(), replaces=first.value()[:STAMP_BYTES]) for _ in range(5)]
    assert sum(await asyncio.gather(*map(store.write, racers))) == 1
    assert not await store.write(first._replace(number=2))


async def test_a_session_expires_and_its_owner_can_tell(open_store):
    store, write = open_store(ttl=0.02), new_write()
    assert await store.write(write)
    async with asyncio.timeout(30):
        while await store.read(write.key):
            await asyncio.sleep(0.01)
    assert not await store.write(write._replace(number=1, replaces=write.value()[:STAMP_BYTES]))


async def test_many_sessions_at_once(open_store):
    store, writes = open_store(), [new_write(b"%d" % number) for number in range(600)]
    assert all(await asyncio.gather(*map(store.write, writes)))
    assert await asyncio.gather(*[store.read(each.key) for each in writes]) == [each.value() for each in writes]


def test_keys_cannot_collide():
    names = ["", "a", "a:", ":a", "a%3A", "{a}", "a:b", "b"]
    keys = {key_of(tenant, session) for tenant in names for session in names}
    assert len(keys) == len(names) ** 2
    assert not any("{" in key for key in keys)


async def test_a_full_memory_store_refuses_by_name_until_one_is_deleted():
    store, first = MemoryStore(60, Limits(sessions=1)), new_write()
    await store.write(first)
    with pytest.raises(OverloadedError, match="sessions"):
        await store.write(new_write())
    await store.write(first._replace(number=1, tombstone=True))
    assert await store.write(new_write())


async def test_a_frozen_or_full_redis_is_unavailable_and_logs_no_words(start_redis, caplog):
    server = start_redis()
    store = RedisStore(server.url, 60)
    server.freeze()
    with pytest.raises(UnavailableError):
        await store.read("any")
    server.thaw()
    assert await store.write(new_write())
    server.client.config_set("maxmemory", 1)
    with pytest.raises(UnavailableError):
        await store.write(new_write(b"private words"))
    await store.close()
    causes = " ".join(getattr(record, "cause", "") for record in caplog.records)
    assert "maxmemory" in causes
    assert "private" not in causes


async def test_writes_follow_sentinel_while_the_old_master_still_answers(start_redis, tmp_path):
    old, new = start_redis(), start_redis()
    (tmp_path / "sentinel.conf").write_text(f"sentinel monitor main 127.0.0.1 {old.port} 1\n")
    watcher = start_redis(tmp_path / "sentinel.conf", "--sentinel")
    store = RedisStore(f"redis+sentinel://127.0.0.1:{watcher.port}/main", 60)
    assert await store.write(new_write())
    assert old.client.dbsize() == 1
    with watcher.client.pipeline(transaction=False) as both:
        both.sentinel_remove("main").sentinel_monitor("main", "127.0.0.1", new.port, 1).execute()
    async with asyncio.timeout(30):
        while not new.client.dbsize():
            await store.write(new_write())
            await asyncio.sleep(0.01)
    await store.close()


async def test_an_acl_user_needs_only_the_documented_commands(start_redis):
    server = start_redis()
    server.client.execute_command("ACL SETUSER midas on >p@ss/word ~midas:* +get +getrange +set +eval")
    store = RedisStore(f"redis://midas:p%40ss%2Fword@127.0.0.1:{server.port}", 60)
    await store.check()
    assert await store.write(new_write())
    await store.close()
    store = RedisStore(f"redis://midas:hunter2@127.0.0.1:{server.port}", 60)
    with pytest.raises(UnavailableError, match="password") as refusal:
        await store.check()
    await store.close()
    assert "hunter2" not in str(refusal.value)


async def test_redis_over_tls(start_redis, certificates):
    port = free_port()
    files = ["--tls-cert-file", certificates / "server.pem", "--tls-key-file", certificates / "server.key"]
    start_redis("--tls-port", port, "--tls-auth-clients", "no", *files)
    trusting = RedisStore(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificates / 'ca.pem'}", 60)
    assert await trusting.write(new_write())
    doubting = RedisStore(f"rediss://127.0.0.1:{port}", 60)
    with pytest.raises(UnavailableError, match="certificate"):
        await doubting.check()
    await asyncio.gather(trusting.close(), doubting.close())


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:1",
        "http://:hunter2@127.0.0.1:1",
        "redis://:hunter2/x@127.0.0.1:1",
        "redis://:hunter2#x@127.0.0.1:1",
        "redis://user:hunter2",
        "redis://:hunter2@127.0.0.1:1?colour=red",
        "redis+sentinel://:hunter2@127.0.0.1:1",
    ],
)
def test_a_malformed_url_is_refused_without_quoting_it(url):
    with pytest.raises(InvalidInputError, match="malformed") as refusal:
        RedisStore(url, 60)
    assert "hunter2" not in str(refusal.value)
