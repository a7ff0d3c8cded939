import asyncio
import ftplib
import gzip
import http.client
import imaplib
import mailbox
import multiprocessing.pool
import poplib
import smtplib
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
import urllib.request
import xmlrpc.client
from concurrent.futures import Future
from contextlib import closing

import pytest

from tests.support.raw import RawServer
from tests.support.verdicts import LineServer, dead_port, error_of, transient, wait_after

HOST = "127.0.0.1"


def send_mail(port):
    with closing(smtplib.SMTP(HOST, port, local_hostname="localhost")) as client:
        client.sendmail("a@localhost", ["b@localhost"], "text")


def ftp_login(port):
    with closing(ftplib.FTP()) as client:
        client.connect(HOST, port)
        client.login()


def imap_login(port):
    imaplib.IMAP4(HOST, port).login("user", "password")


def pop_login(port):
    with closing(poplib.POP3(HOST, port)) as client:
        client.user("user")


IMAP = ["* OK ready", "* CAPABILITY IMAP4rev1\r\n{tag} OK done"]


@pytest.mark.parametrize(
    ("client", "lines", "expected"),
    [
        (send_mail, ["421 busy"], True),
        (send_mail, ["554 go away"], False),
        (send_mail, ["220 hi"], True),
        (send_mail, ["220 hi", "250 ok", "451 later"], True),
        (send_mail, ["220 hi", "250 ok", "550 no"], False),
        (send_mail, ["220 hi", "250 ok", "250 ok", "450 greylisted"], True),
        (send_mail, ["220 hi", "250 ok", "250 ok", "550 no such user"], False),
        (send_mail, ["220 hi", "250 ok", "250 ok", "250 ok", "452 full"], True),
        (ftp_login, ["421 too many users"], True),
        (ftp_login, ["220 hi"], True),
        (ftp_login, ["220 hi", "530 wrong password"], False),
        (imap_login, IMAP, True),
        (imap_login, [*IMAP, "{tag} NO [UNAVAILABLE] later"], True),
        (imap_login, [*IMAP, "{tag} NO [AUTHENTICATIONFAILED] no"], False),
        (pop_login, ["+OK hi"], True),
        (pop_login, ["+OK hi", "-ERR [IN-USE] locked"], True),
        (pop_login, ["+OK hi", "-ERR [AUTH] no"], False),
    ],
)
def test_mail_and_ftp(client, lines, expected):
    with LineServer(*(f"{line}\r\n".encode() for line in lines)) as server:
        assert transient(client, server.port) is expected
    assert transient(client, dead_port())


def test_the_end_of_a_file_is_not_the_end_of_a_connection():
    assert not transient(gzip.decompress, gzip.compress(b"text")[:-4])


def test_sqlite(tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "db")) as writer,
        closing(sqlite3.connect(tmp_path / "db", timeout=0)) as other,
    ):
        writer.executescript("create table t (n unique); insert into t values (1)")
        assert not transient(other.execute, "select * from absent")
        assert not transient(writer.execute, "insert into t values (1)")
        assert transient(other.execute, "insert into t values (2)")
    assert not transient(sqlite3.connect, tmp_path / "absent" / "db")


def test_xmlrpc():
    def error_for(head, body=""):
        reply = f"HTTP/1.1 {head}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        with RawServer(reply.encode()) as server, xmlrpc.client.ServerProxy(server.url) as proxy:
            return error_of(proxy.call)

    assert wait_after(error_for("503 Busy\r\nRetry-After: 7")) == 7
    assert wait_after(error_for("404 Absent")) is None
    fault = xmlrpc.client.dumps(xmlrpc.client.Fault(503, "no"))
    assert wait_after(error_for("200 OK", fault)) is None


@pytest.mark.parametrize(
    ("reply", "tunnel", "expected"),
    [
        (b"", False, True),
        (b"HTT", False, True),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", False, True),
        (b"HTTP/1.1 200 OK\r\n" + b"a: b\r\n" * 200, False, False),
        (b"HTTP/1.1 503 Busy\r\n\r\n", True, True),
        (b"HTTP/1.1 407 Log in\r\n\r\n", True, False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_http_client(reply, tunnel, expected):
    def get(port):
        with closing(http.client.HTTPConnection(HOST, port)) as connection:
            if tunnel:
                connection.set_tunnel(HOST, dead_port())
            connection.request("GET", "/")
            connection.getresponse().read()

    with RawServer(reply, close=True) as server:
        assert transient(get, server.port) is expected


def test_urlretrieve(server, tmp_path):
    server.bend(cut_after=1)
    assert transient(urllib.request.urlretrieve, server.put("/a", b"text"), tmp_path / "a")
    assert not transient(urllib.request.urlretrieve, (tmp_path / "absent").as_uri())


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (b"", True),
        (b"\x15\x03\x03\x00\x02\x02\x50", True),  # The alert "internal error".
        (b"\x15\x03\x03\x00\x02\x02\x28", False),  # The alert "handshake failure".
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", False),
    ],
)
def test_a_tls_handshake(reply, expected):
    def shake_hands(port):
        with socket.create_connection((HOST, port)) as sock:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(sock, server_hostname=HOST)

    with LineServer(reply, b"") as server:
        assert transient(shake_hands, server.port) is expected


def test_asyncio_refused_at_each_of_several_addresses(monkeypatch):
    addresses = socket.getaddrinfo(HOST, dead_port(), type=socket.SOCK_STREAM)
    addresses += socket.getaddrinfo("127.0.0.2", dead_port(), type=socket.SOCK_STREAM)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: addresses)
    assert "Multiple exceptions" in str(error_of(asyncio.open_connection, "localhost", 1))
    assert transient(asyncio.open_connection, "localhost", 1)


def test_a_timeout_is_transient_and_a_failed_program_is_not():
    sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
    assert transient(subprocess.run, sleep, timeout=0.01)
    assert not transient(subprocess.run, ["false"], check=True)
    assert transient(Future().result, 0)
    with multiprocessing.pool.ThreadPool(1) as pool:
        release = threading.Event()
        assert transient(pool.apply_async(release.wait).get, 0)
        release.set()


def test_a_locked_mailbox(tmp_path):
    (tmp_path / "box.lock").touch()
    with closing(mailbox.mbox(tmp_path / "box")) as box:
        assert transient(box.lock)
