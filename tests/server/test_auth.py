"""API keys, tenants and certificates."""

import shutil

import grpc
import pytest
from grpc import StatusCode

from midas import InvalidInputError, UnauthenticatedError
from midas.v1 import dialog_acts_pb2 as pb
from midas.v1.dialog_acts_pb2_grpc import DialogActsStub
from midas_server.auth import Keys, Tls
from tests.server.events import Call, connected

OLD, NEW, OTHER = "old-0123456789abcdef", "new-0123456789abcdef", "other-0123456789abcdef"


def bearer(key):
    return [("authorization", f"Bearer {key}")]


def credentials(folder, client=None):
    own = [(folder / f"{client}.{kind}").read_bytes() for kind in ("key", "pem")] if client else []
    return grpc.ssl_channel_credentials((folder / "ca.pem").read_bytes(), *own)


def tls(folder):
    return "--tls-cert", folder / "server.pem", "--tls-key", folder / "server.key"


def status(method, request, metadata=None):
    try:
        method(request, metadata=metadata, timeout=30)
    except grpc.RpcError as error:
        return error.code()
    return StatusCode.OK


def test_tenants_are_apart_and_keep_their_sessions_when_keys_rotate(start_server, certificates, tmp_path):
    (keys := tmp_path / "keys").write_text(f"acme:{OLD}\nzenith:{OTHER}\n")
    server = start_server(*tls(certificates), "--api-keys-file", keys, "--log-level", "debug")
    get = pb.GetSessionRequest(session_id="s")
    with connected(server, credentials(certificates)) as stub:
        for metadata in (None, bearer(NEW)):
            assert Call(stub, metadata).send(open={}).ending()[0] == StatusCode.UNAUTHENTICATED
            for name in ("TagTurn", "Tag", "GetSession", "DeleteSession", "Describe"):
                assert (
                    status(getattr(stub, name), getattr(pb, f"{name}Request")(), metadata) == StatusCode.UNAUTHENTICATED
                )
        acme = Call(stub, bearer(OLD)).open("s")
        acme.user("private")
        assert status(stub.GetSession, get, bearer(OTHER)) == StatusCode.NOT_FOUND
        assert not stub.DeleteSession(pb.DeleteSessionRequest(session_id="s"), metadata=bearer(OTHER)).existed
        zenith = Call(stub, bearer(OTHER)).open("s")
        assert not zenith.opened.resumed

        keys.write_text(f"acme:{NEW}\n")
        assert zenith.ending()[0] == StatusCode.UNAUTHENTICATED
        assert status(stub.GetSession, get, bearer(OLD)) == StatusCode.UNAUTHENTICATED
        assert acme.user("still here").turn == 2
        assert stub.GetSession(get, metadata=bearer(NEW)).history[0].text == "private"
    assert not any(each in server.log() for each in ("private", OLD, NEW, OTHER))


def test_each_client_certificate_is_a_tenant(start_server, certificates):
    server = start_server(*tls(certificates), "--tls-client-ca", certificates / "ca.pem")
    with connected(server, credentials(certificates, "alice")) as stub:
        Call(stub).open("s").user("hello")
    for client, expected in (("alice", StatusCode.OK), ("bob", StatusCode.NOT_FOUND), (None, StatusCode.UNAVAILABLE)):
        with connected(server, credentials(certificates, client)) as stub:
            assert status(stub.GetSession, pb.GetSessionRequest(session_id="s")) == expected


def test_a_renewed_certificate_is_used_without_a_restart(start_server, certificates, tmp_path):
    for kind in ("pem", "key"):
        shutil.copy(certificates / f"bob.{kind}", tmp_path / f"server.{kind}")
    server = start_server(*tls(tmp_path))
    for expected in (StatusCode.UNAVAILABLE, StatusCode.OK):
        with connected(server, credentials(certificates)) as stub:
            assert status(stub.Describe, pb.DescribeRequest()) == expected
        shutil.copytree(certificates, tmp_path, dirs_exist_ok=True)


def test_a_failed_handshake_leaves_the_log_as_json(start_server, certificates):
    server = start_server(*tls(certificates))
    with grpc.insecure_channel(server.address) as channel:
        assert status(DialogActsStub(channel).Describe, pb.DescribeRequest()) == StatusCode.UNAVAILABLE
    assert server.stop() == 0
    assert len(server.events()) == len(server.log().splitlines())


def test_a_key_that_does_not_match_its_certificate_is_named(certificates):
    with pytest.raises(InvalidInputError, match=r"bob\.key"):
        Tls(certificates / "server.pem", certificates / "bob.key", None)


def test_keys_as_people_save_them(tmp_path):
    (file := tmp_path / "keys").write_bytes(f"\ufeff# ours\r\n\r\n acme : {OLD} \r\n".encode())
    keys = Keys(f"{NEW}, {OTHER},", file)
    assert keys.tenant(f"bearer {OLD}") == "acme"
    assert keys.tenant(f"Bearer {NEW}") != keys.tenant(f"Bearer {OTHER}")


@pytest.mark.parametrize("text", [f"a:{OLD}\ntenant:key", f"a:{OLD}\nb {NEW}", f"a:{OLD}\nb:{OLD}"])
def test_a_bad_key_file_is_refused_by_line_or_changes_nothing(tmp_path, text):
    (file := tmp_path / "keys").write_text(f"c:{OTHER}")
    keys = Keys(None, file)
    file.write_text(text)
    with pytest.raises(InvalidInputError, match="line 2") as refusal:
        Keys(None, file)
    assert "0123" not in str(refusal.value)
    assert (keys.reload(), keys.tenant(f"Bearer {OTHER}")) == (set(), "c")


def test_an_emptied_key_file_locks_everyone_out(tmp_path):
    (file := tmp_path / "keys").write_text(f"a:{OLD}")
    keys = Keys(None, file)
    file.write_text("")
    assert [keys.reload(), keys.reload()] == [set(), {"a"}]
    with pytest.raises(UnauthenticatedError):
        keys.tenant(f"Bearer {OLD}")
