"""Real nginx, squid and microsocks on loopback. A test whose program is missing is skipped.

Fixtures, each of which starts a server for one test:

    nginx = make_nginx(server="location / { proxy_pass ...; }", http="limit_req_zone ...;")
    squid = make_squid("range_offset_limit none", tls=False)    # tls=True: an HTTPS proxy
    socks = make_socks(login=("user", "password"))

Each has `url`, `port`, `folder` and `requests()`, the lines of its access log. nginx serves
`folder / "www"`, and relative paths in its configuration start from `folder`. squid connects to
loopback addresses only, and looks up no names. With `tls=True`, trust the `ca_file` fixture.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.tls import write_server_certificate
from tests.support.waiting import wait_until

# The shell stops its process group when its input closes, so no server outlives a killed test run.
_SUPERVISE = '"$@" & trap "" TERM; read _; kill 0; wait'

_NGINX = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    ssl_certificate server.pem;
    ssl_certificate_key server.pem;
    {http}
    server {{
        listen 127.0.0.1:{port} {ssl};
        root www;
        {server}
    }}
}}
"""
_SQUID = """
{listen}
visible_hostname localhost
pid_filename none
cache_log /dev/null
access_log stdio:{folder}/access.log
netdb_filename none
pinger_enable off
udp_incoming_address 127.0.0.1
shutdown_lifetime 0 seconds
max_filedescriptors 1024
acl loopback dst -n 127.0.0.0/8
http_access deny !loopback
{config}
http_access allow all
"""


class Daemon:
    def __init__(self, program, scheme):
        self._program = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
        if self._program is None:
            pytest.skip(f"{program} is not installed")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        # Not under tmp_path, which is private: started as root, squid changes to another user.
        self.folder = Path(tempfile.mkdtemp(prefix=f"{program}-"))
        self.folder.chmod(0o777)
        write_server_certificate(self.folder / "server.pem")
        self._process = None

    def start(self, *arguments):
        output = self.folder / "output"
        with output.open("wb") as file:
            self._process = subprocess.Popen(
                ["sh", "-c", _SUPERVISE, "sh", self._program, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                cwd=self.folder,
                start_new_session=True,
            )
        try:
            wait_until(self._is_listening)
        except AssertionError:
            pytest.fail(f"{self._program} did not start:\n{output.read_text()}")
        return self

    def requests(self):
        return (self.folder / "access.log").read_text().splitlines()

    def close(self):
        if self._process is not None:
            self._process.communicate()
        shutil.rmtree(self.folder)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def make_daemon():
    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(contextlib.closing(Daemon(*args)))


@pytest.fixture
def make_nginx(make_daemon):
    def make(server="", http="", *, tls=False):
        nginx = make_daemon("nginx", "https" if tls else "http")
        (nginx.folder / "www").mkdir()
        config = _NGINX.format(port=nginx.port, ssl="ssl" if tls else "", http=http, server=server)
        if os.geteuid() == 0:  # Or it would hand its folders to a user that it never becomes.
            config = f"user root;{config}"
        (nginx.folder / "nginx.conf").write_text(config)
        return nginx.start("-p", nginx.folder, "-c", "nginx.conf", "-e", "stderr")

    return make


@pytest.fixture
def make_squid(make_daemon):
    def make(config="", *, tls=False):
        squid = make_daemon("squid", "https" if tls else "http")
        listen = f"http_port 127.0.0.1:{squid.port}"
        if tls:
            listen = f"https_port 127.0.0.1:{squid.port} tls-cert={squid.folder}/server.pem"
        path = squid.folder / "squid.conf"
        path.write_text(_SQUID.format(listen=listen, folder=squid.folder, config=config))
        # The service name keeps its shared memory apart from that of other instances.
        return squid.start("-N", "-d", "1", "-n", f"test{squid.port}", "-f", path)

    return make


@pytest.fixture
def make_socks(make_daemon):
    def make(login=None):
        socks = make_daemon("microsocks", "socks5")
        options = ["-u", login[0], "-P", login[1]] if login else []
        return socks.start("-i", "127.0.0.1", "-p", socks.port, *options)

    return make
