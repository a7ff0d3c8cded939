"""nginx on loopback, serving a dataset over TLS as fast as it can."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

import trustme

from harness.measure import Traffic
from harness.routes import COMMIT, REPO

# The second location is the least that huggingface_hub needs to fetch one file.
CONFIG = """
daemon off; pid nginx.pid; worker_processes auto; {user}
events {{ worker_connections 4096; }}
http {{
    log_format traffic "$connection $body_bytes_sent";
    access_log access.log traffic;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    default_type application/octet-stream;
    output_buffers 2 256k;
    server {{
        listen 127.0.0.1:{port} ssl reuseport;
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate server.pem; ssl_certificate_key server.pem;
        location /files/ {{ alias "{folder}/"; }}
        location /{repo}/resolve/main/ {{ alias "{folder}/"; add_header X-Repo-Commit {commit}; }}
    }}
}}
"""


class Nginx:
    def __init__(self, dataset, home):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url, self.ca_file = f"https://127.0.0.1:{port}", home / "ca.pem"
        self._log, self._cpu = home / "access.log", 0.0
        _write_configuration(home, dataset.folder, port)
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        self._process = subprocess.Popen([program, "-p", home, "-c", "nginx.conf", "-e", "stderr"])
        while not (home / "nginx.pid").exists():  # It is written once the port listens.
            if self._process.poll() is not None:
                raise RuntimeError("nginx did not start: see its message above.")
            time.sleep(0.01)

    def file_url(self, path):
        return f"{self.url}/files/{quote(path)}"

    def take_traffic(self):
        """The `Traffic` since the last call."""
        lines = [line.split() for line in self._log.read_text().splitlines()]
        self._log.write_text("")
        started, self._cpu = self._cpu, _cpu_of_children(self._process.pid)
        return Traffic(
            requests=len(lines),
            connections=len({connection for connection, _ in lines}),
            sent=sum(int(sent) for _, sent in lines),
            cpu=self._cpu - started,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        with self._process:
            self._process.terminate()


def _write_configuration(home, folder, port):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(home / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
    # Under root the workers would become `nobody`, who cannot read a temporary folder.
    user = f"user {getpass.getuser()};" if os.geteuid() == 0 else ""
    config = CONFIG.format(user=user, port=port, folder=folder, repo=REPO, commit=COMMIT)
    (home / "nginx.conf").write_text(config)


def _cpu_of_children(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    stats = [Path(f"/proc/{child}/stat").read_text().split() for child in children]
    return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")
