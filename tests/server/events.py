"""Short ways to write the protocol's messages, and a bare stream to send them on."""

import queue
import urllib.request
from contextlib import contextmanager

import grpc
from prometheus_client.parser import text_string_to_metric_families

from midas.v1 import dialog_acts_pb2 as pb
from midas.v1.dialog_acts_pb2_grpc import DialogActsStub


def nbest(words):
    pairs = [(words, None)] if isinstance(words, str) else words
    return [pb.Hypothesis(text=text, confidence=confidence) for text, confidence in pairs]


def bot(text, **numbers):
    return pb.Event(bot_said={"text": text}, **numbers)


def speaking(text):
    return pb.Event(bot_speaking={"heard_so_far": text})


def stopped(heard=None):
    return pb.Event(bot_stopped=pb.BotStopped(heard=heard))


def interim(words, over_bot=None, **numbers):
    return pb.Event(interim=pb.Interim(alternatives=nbest(words), over_bot=over_bot), **numbers)


def commit(words, id="", over_bot=None, **numbers):
    return pb.Event(commit=pb.Commit(alternatives=nbest(words), id=id, over_bot=over_bot), **numbers)


def end(sensitive=False, **numbers):
    return pb.Event(end_turn=pb.EndTurn(sensitive=sensitive), **numbers)


def discard():
    return pb.Event(discard_turn=pb.DiscardTurn())


@contextmanager
def connected(server, credentials=None):
    options = [("grpc.use_local_subchannel_pool", 1)]
    with (
        grpc.secure_channel(server.address, credentials, options)
        if credentials
        else grpc.insecure_channel(server.address, options)
    ) as channel:
        yield DialogActsStub(channel)


class Call:
    """A Converse call, with none of the SDK's retries."""

    def __init__(self, stub, metadata=None):
        self._requests = queue.SimpleQueue()
        self.responses = stub.Converse(iter(self._requests.get, None), metadata=metadata, timeout=60)
        self.responses.add_done_callback(lambda _: self.finish())

    def send(self, *events, **fields):
        self._requests.put(pb.ConverseRequest(events=events, **fields))
        return self

    def open(self, session_id="", **fields):
        self.opened = self.send(open=pb.OpenSession(session_id=session_id, **fields)).next("opened")
        return self

    def next(self, kind, wanted=lambda _: True):
        found = (getattr(each, kind) for each in self.responses if each.HasField(kind))
        return next(filter(wanted, found))

    def user(self, words, *before):
        return self.send(*before, commit(words), end()).next("result", lambda result: result.final)

    def flush(self):
        return self.send(flush=True).next("stored", lambda stored: stored.flushed)

    def finish(self):
        self._requests.put(None)

    def ending(self):
        """Read to the end, and give the status and its details."""
        try:
            list(self.responses)
        except grpc.RpcError as error:
            return error.code(), error.details()
        return grpc.StatusCode.OK, ""


def http(server, path):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{server.metrics}{path}") as reply:
        return reply.read().decode()


def metric(server, name, **labels):
    samples = (each for family in text_string_to_metric_families(http(server, "/metrics")) for each in family.samples)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
