"""Redis in its three layouts, and what can go wrong with each."""

import time
from contextlib import contextmanager, suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.conftest import Redis, eventually, free_port


class Store:
    """`lossy` is a context manager for the time in which Redis may drop writes that it has acknowledged."""

    def __init__(self, new_folder, running, lossy, outage):
        self._new_folder, self._running, self._lossy, self._outage = new_folder, running, lossy, outage
        self.nodes = []
        self._start()

    def _node(self, *arguments):
        node = Redis(self._new_folder(), *arguments, "--repl-diskless-sync-delay", 0)
        self._running.callback(node.kill)
        node.client.set_retry(Retry(NoBackoff(), 2))  # Sentinel hangs up on the clients of a node whose role it changes
        return node

    def masters(self):
        return [node for node in self.nodes if node.client.info("replication")["role"] == "master"]

    def holder(self, key):
        """The client of the master that has this key."""
        return next(node.client for node in self.masters() if node.client.keys(key))

    def redis_out_of_memory(self, chance):
        client = chance.choice(self.masters()).client
        client.config_resetstat()
        client.config_set("maxmemory", 1)
        eventually(lambda: "errorstat_OOM" in client.info("errorstats"))
        time.sleep(self._outage)
        client.config_set("maxmemory", 0)


class Standalone(Store):
    faults = ("redis_restarted", "redis_restarted_empty", "redis_frozen", "redis_out_of_memory")

    def _start(self):
        # With no fsync to wait for, each write reaches the file before its reply, and so outlives the process.
        self.nodes = [self._node("--appendonly", "yes", "--appendfsync", "no")]
        self.url = self.nodes[0].url

    def redis_frozen(self, chance):
        """For longer than the server waits for a reply."""
        with _frozen(self.nodes[0]):
            time.sleep(self._outage)

    def redis_restarted(self, chance):
        (node,) = self.nodes
        node.kill()
        time.sleep(self._outage)
        node.start()
        eventually(lambda: not node.client.info("persistence")["loading"])

    def redis_restarted_empty(self, chance):
        (node,) = self.nodes
        with self._lossy(everything=True):
            node.client.flushall()
            node.kill()
        self.redis_restarted(chance)


class Replicated(Store):
    """Each layout says when its nodes have `_agreed` on their roles, and how to `_await_servers` after a failover."""

    def _pair(self, chance):
        """A master and its replica, once they are in step."""
        master, replica = chance.choice(eventually(self._pairs, 90))
        written = master.client.info("replication")["master_repl_offset"]
        eventually(lambda: replica.client.info("replication")["slave_repl_offset"] >= written)
        return master, replica

    def _pairs(self):
        with suppress(redis.RedisError):
            by_port = {node.port: node for node in self.masters()}
            links = [(node.client.info("replication"), node) for node in self.nodes]
            pairs = [
                (by_port.get(link["master_port"]), node)
                for link, node in links
                if link.get("master_link_status") == "up"
            ]
            if 2 * len(pairs) == len(self.nodes) and all(master for master, _ in pairs) and self._agreed(pairs):
                return pairs
        return None

    def _await_election(self, new):
        _promoted(new)

    def master_killed(self, chance):
        """Its replica is cut off first, so the failover really does lose acknowledged writes."""
        master, replica = self._pair(chance)
        with self._lossy():
            with _frozen(replica):
                master.client.client_kill_filter(_type="replica")
                time.sleep(0.3)
                master.kill()
            self._await_election(replica)
            master.start()  # as a master, which takes writes until servers hear of its replacement
            self._await_servers(master, replica)
        self._pair(chance)

    def master_frozen_and_replaced(self, chance):
        """It wakes up believing that it is still the master."""
        master, replica = self._pair(chance)
        with self._lossy():
            with _frozen(master):
                _promoted(replica)
            self._await_servers(master, replica)
        self._pair(chance)


class Sentinel(Replicated):
    faults = ("master_killed", "master_frozen_and_replaced", "planned_failover", "redis_out_of_memory")

    def _start(self):
        master = self._node()
        self.nodes = [master, self._node("--replicaof", "127.0.0.1", master.port)]
        self._sentinels = []
        for _ in range(3):
            folder = self._new_folder()
            (folder / "sentinel.conf").write_text(
                f"sentinel monitor main 127.0.0.1 {master.port} 2\n"
                "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000\n"
            )
            self._sentinels.append(Redis(folder, folder / "sentinel.conf", "--sentinel"))
            self._running.callback(self._sentinels[-1].kill)
        self.url = f"redis+sentinel://{','.join(f'127.0.0.1:{each.port}' for each in self._sentinels)}/main"

    def _agreed(self, pairs):
        ((master, replica),) = pairs
        for sentinel in self._sentinels:
            view = sentinel.client.sentinel_master("main")
            replicas = [(each["port"], each["flags"]) for each in sentinel.client.sentinel_slaves("main")]
            seen = view["port"], view["flags"], view["num-other-sentinels"], replicas
            if seen != (master.port, "master", 2, [(replica.port, "slave")]):
                return False
        return True

    def planned_failover(self, chance):
        """The old master goes on taking writes for some ten seconds, and they are all dropped."""
        master, replica = self._pair(chance)
        with self._lossy():
            eventually(self._ask_for_failover)
            self._await_servers(master, replica)
        self._pair(chance)

    def _await_election(self, new):
        """These nodes keep no log, so an old master that returned in mid-failover and was kept would lose far more."""
        eventually(lambda: all(each.client.sentinel_master("main")["port"] == new.port for each in self._sentinels))

    def _await_servers(self, old, new):
        self._await_election(new)
        time.sleep(0.5)  # servers ask Sentinel four times a second

    def _ask_for_failover(self):
        with suppress(redis.ResponseError):  # its news of the replica is too old
            self._sentinels[0].client.sentinel_failover("main")
            return True


class Cluster(Replicated):
    faults = ("resharding", "master_killed", "master_frozen_and_replaced", "planned_failover", "redis_out_of_memory")

    def _start(self):
        for _ in range(6):
            bus = free_port()
            options = "--cluster-enabled yes --cluster-node-timeout 1500 --cluster-replica-validity-factor 0"
            self.nodes.append(self._node(*options.split(), "--cluster-port", bus))
            self.nodes[-1].id = self.nodes[-1].client.execute_command("CLUSTER", "MYID").decode()
            self.nodes[-1].client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", len(self.nodes))
            if len(self.nodes) > 1:
                self.nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", self.nodes[-1].port, bus)
        for at, master in enumerate(self.nodes[:3]):
            master.client.execute_command("CLUSTER", "ADDSLOTSRANGE", at * 16384 // 3, (at + 1) * 16384 // 3 - 1)
        eventually(lambda: all(len(_view(node)) == 6 and "handshake" not in str(_view(node)) for node in self.nodes))
        for master, replica in zip(self.nodes[:3], self.nodes[3:], strict=True):
            replica.client.execute_command("CLUSTER", "REPLICATE", master.id)
        eventually(self._pairs, 90)
        self.url = f"redis+cluster://{','.join(f'127.0.0.1:{each.port}' for each in self.nodes)}"

    def _agreed(self, pairs):
        view = _view(self.nodes[0])
        roles = {master.id: ("master", "-") for master, _ in pairs}
        roles |= {replica.id: ("slave", master.id) for master, replica in pairs}
        return {name: row[:2] for name, row in view.items()} == roles and all(
            _view(node) == view and node.client.cluster("info")["cluster_state"] == "ok" for node in self.nodes
        )

    def _await_servers(self, old, new):
        eventually(lambda: old not in self.masters())

    def planned_failover(self, chance):
        """Cluster pauses the master until the replica has caught up, so nothing is excused."""
        self._hand_over(*self._pair(chance))
        self._pair(chance)

    def _hand_over(self, master, replica):
        replica.client.execute_command("CLUSTER", "FAILOVER")
        _promoted(replica)
        self._await_servers(master, replica)

    def resharding(self, chance):
        """Moves the latest sessions' slots. While they are half moved, the third master fails over."""
        pairs = eventually(self._pairs, 90)
        (source, _), (target, _), (third, heir) = chance.sample(pairs, 3)
        ask = source.client.execute_command
        latest = sorted(eventually(source.client.keys), key=source.client.pttl)[-60:]
        slots = {ask("CLUSTER", "KEYSLOT", key) for key in latest}
        for slot in slots:
            target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
            ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        for slot in slots:
            self._migrate(source, target, slot)
        self._hand_over(third, heir)
        time.sleep(self._outage)
        for slot in slots:
            self._migrate(source, target, slot)
            for node in (target, source, heir):
                node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        self._pair(chance)

    def _migrate(self, source, target, slot):
        while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source.client.migrate("127.0.0.1", target.port, keys, 0, 10_000)


LAYOUTS = {"standalone": Standalone, "sentinel": Sentinel, "cluster": Cluster}


def _view(node):
    """Each node's role, master and slots, as this one sees them."""
    rows = [line.split() for line in node.client.execute_command("CLUSTER", "NODES").decode().splitlines()]
    return {row[0]: (row[2].removeprefix("myself,"), row[3], *row[8:]) for row in rows}


def _promoted(replica):
    eventually(lambda: replica.client.info("replication")["role"] == "master", 90)


@contextmanager
def _frozen(node):
    node.freeze()
    try:
        yield
    finally:
        node.thaw()
