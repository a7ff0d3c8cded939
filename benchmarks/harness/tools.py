"""The command line of each downloader.

aioresilient and huggingface_hub list the repository themselves. The latter races over plain HTTP,
and with hf_xet in its default and its high-performance mode. aria2, hf_transfer and curl are handed
a ready list of resolve URLs. aioresilient and aria2 check digests as part of their work; the others
check none, except that a single URL is followed by `openssl dgst -sha256`.
"""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from harness.dataset import Dataset
from harness.measure import environment
from harness.routes import COMMIT, REPO

OURS = "aioresilient"
HOOKED = "hub_under_run"
CLIENTS = Path(__file__).parents[1] / "clients"
PARALLEL_FILES = 64  # aria2's -j, given to every peer that has such a setting.


@dataclass(frozen=True)
class Job:
    """Fetch a dataset from a server into `home/out`, or into the Hub cache under `home`."""

    dataset: Dataset
    server: object
    home: Path
    kind: str = "repository"  # Or "url", for one plain file, or "cache", for a pinned commit.
    commit: str = COMMIT

    @property
    def output(self):
        if self.kind == "cache":
            return self.home / f"hf/hub/models--{REPO.replace('/', '--')}/snapshots/{self.commit}"
        return self.home / "out"

    @property
    def env(self):
        return environment(
            self.home,
            HF_HOME=self.home / "hf",
            HF_ENDPOINT=self.server.url,
            HF_XET_DATA_DEFAULT_CAS_ENDPOINT=self.server.url,
            SSL_CERT_FILE=self.server.ca_file,
        )

    def write_list(self, template):
        """Write a list of the files in a tool's format, and return its path."""
        url_of = self.server.file_url if self.kind == "url" else self.server.resolve_url
        lines = [
            template.format(url=url_of(file.path), file=file, output=self.output)
            for file in self.dataset.files
        ]
        (self.home / "list").write_text("\n".join(lines) + "\n")
        return self.home / "list"


def get_arguments(job):
    if job.kind == "cache":
        return ["get", REPO, "--revision", job.commit, "-q"]
    if job.kind == "url":
        [file] = job.dataset.files
        url = job.server.file_url(file.path)
        return ["get", url, "--sha256", file.sha256, "--to", job.output / file.path, "-q"]
    return ["get", REPO, "--to", job.output, "-q"]


def aioresilient(job):
    return [Path(sys.executable).with_name("aioresilient"), *get_arguments(job)]


def huggingface_hub(job):
    return _official_client(job, "HF_HUB_DISABLE_XET=1")


def hf_xet(job):
    return _official_client(job)


def hf_xet_high(job):
    return _official_client(job, "HF_XET_HIGH_PERFORMANCE=1")


def _official_client(job, *variables):
    to = f"local_dir={str(job.output)!r}"
    call = {
        "repository": f"snapshot_download({REPO!r}, {to}, max_workers={PARALLEL_FILES})",
        "cache": f"snapshot_download({REPO!r}, revision={job.commit!r})",
        "url": f"hf_hub_download({REPO!r}, {job.dataset.files[0].path!r}, {to})",
    }[job.kind]
    code = f"import huggingface_hub as hub; hub.{call}"
    return _then_hash(job, ["env", *variables, sys.executable, "-c", code])


def hub_under_run(job):
    """The very command of `huggingface_hub`, with our engine under it."""
    return [Path(sys.executable).with_name("aioresilient"), "run", "--", *huggingface_hub(job)]


def aria2(job):
    files = job.write_list("{url}\n out={file.path}\n checksum=sha-256={file.sha256}")
    # By default it would first fill each file with zeros.
    command = ["aria2c", "--no-conf", "--quiet", "--file-allocation=none", "-d", job.output]
    command += ["-x16", "-s16", "-k4M", f"-j{PARALLEL_FILES}", "-i", files]
    return command + ([f"--ca-certificate={job.server.ca_file}"] if job.server.ca_file else [])


def hf_transfer(job, processes=1):
    files = job.write_list("{url} {output}/{file.path}")
    return _then_hash(job, [sys.executable, CLIENTS / "run_hf_transfer.py", files, processes])


def curl(job):
    files = job.write_list('url = "{url}"\noutput = "{output}/{file.path}"')
    command = ["curl", "--disable", "--no-progress-meter", "--fail", "--location", "--create-dirs"]
    command += ["--parallel", "--parallel-immediate", "--parallel-max", PARALLEL_FILES]
    command += ["--cacert", job.server.ca_file] if job.server.ca_file else []
    return _then_hash(job, [*command, "--config", files])


def _then_hash(job, command):
    if job.kind != "url":
        return command
    # Unlike some builds of sha256sum, openssl uses the processor's SHA instructions.
    check = ["openssl", "dgst", "-sha256", job.output / job.dataset.files[0].path]
    return ["sh", "-c", " && ".join(shlex.join(map(str, part)) for part in (command, check))]


TOOLS = {
    tool.__name__: tool
    for tool in (
        aioresilient,
        hf_xet,
        hf_xet_high,
        huggingface_hub,
        hub_under_run,
        aria2,
        hf_transfer,
        curl,
    )
}
XET_TOOLS = ("hf_xet", "hf_xet_high")
# hf_transfer takes one file at a time. No client runs it in a pool of processes, but one could.
EXTRA_TOOLS = {"hf_transfer_pool": lambda job: hf_transfer(job, PARALLEL_FILES)}
