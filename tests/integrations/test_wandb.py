"""Starting runs with the real wandb, offline. conftest.py keeps it from every outside host."""

import argparse
import dataclasses
import enum
import functools
import json
import os
import signal
from pathlib import Path

import attrs
import pytest
from omegaconf import OmegaConf

from aioresilient.integrations._plain import plain_config
from aioresilient.integrations._rank import is_rank_zero
from aioresilient.integrations.wandb import init_wandb, init_wandb_async
from tests.support.processes import run_example, run_python, start_python

pytestmark = pytest.mark.one_loop

QUIET = dict.fromkeys(
    ("x_disable_stats", "x_disable_meta", "x_disable_machine_info", "disable_git"), True
) | {"console": "off"}


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    for name in [name for name in os.environ if name.endswith(("RANK", "SLURM_PROCID"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def wandb():
    assert (os.environ["WANDB_MODE"], os.environ["WANDB_ERROR_REPORTING"]) == ("offline", "false")
    wandb = pytest.importorskip("wandb")
    yield wandb
    wandb.teardown()


@dataclasses.dataclass
class Optimizer:
    lr: float = 1e-05
    betas: tuple = (0.9, 0.95)


@attrs.define
class Training:
    optimizer: object
    data: Path = Path("/data/é")


class Precision(enum.Enum):
    HALF = "bf16"


PLAIN = {"optimizer": {"lr": 1e-05, "betas": [0.9, 0.95]}, "data": "/data/é"}


async def test_a_run_gets_its_id_names_and_plain_config(wandb, tmp_path):
    import yaml

    names = {"project": "robots", "group": "ablation", "name": "small", "tags": ("a",)}
    run = await init_wandb_async(
        Training(Optimizer()), folder=tmp_path / "run", mode="offline", settings=QUIET, **names
    )
    assert run is wandb.run
    assert run.id == (tmp_path / "run" / "wandb_id.txt").read_text().strip()
    assert {name: getattr(run, name) for name in names} == names
    assert (run.settings.resume, run.settings.force, run.offline) == ("allow", True, True)
    assert Path(run.dir).is_relative_to(tmp_path / "run")
    assert dict(run.config) == PLAIN
    assert yaml.safe_load((tmp_path / "run" / "config.yaml").read_bytes()) == PLAIN


def test_an_id_that_is_given_passes_through_and_is_not_stored(wandb, tmp_path):
    assert init_wandb(folder=tmp_path, id="mine", mode="disabled", settings=QUIET).id == "mine"
    assert not (tmp_path / "wandb_id.txt").exists()


def test_a_fork_is_not_also_a_resume(wandb, tmp_path):
    run = init_wandb(folder=tmp_path, fork_from="earlier?_step=5", settings=QUIET)
    assert (run.settings.fork_from.run, run.settings.resume) == ("earlier", None)


JOB = """
    import json, sys
    from aioresilient.integrations.wandb import init_wandb

    run = init_wandb({"lr": 0.1}, project="robots", **json.loads(sys.argv[1]))
    run.log({"loss": 1.0})
    print(run.id, flush=True)
    sys.stdin.read()
"""


@pytest.mark.usefixtures("wandb")
def test_a_killed_job_continues_its_run_on_another_node(s3, tmp_path):
    def start_and_kill(folder):
        options = {"folder": str(folder), "location": f"{s3.url}/run", "settings": QUIET}
        with start_python(JOB, json.dumps(options), start_new_session=True) as job:
            run_id = job.stdout.readline().strip()
            assert run_id, job.stderr.read()
            os.killpg(job.pid, signal.SIGKILL)
        assert len(list(folder.glob(f"wandb/offline-run-*-{run_id}"))) == 1
        return run_id

    pytest.importorskip("obstore")
    first = start_and_kill(tmp_path / "node-1")
    assert start_and_kill(tmp_path / "node-2") == first
    assert s3.get("run/wandb_id.txt") == f"{first}\n".encode()


@pytest.mark.usefixtures("wandb")
def test_a_cosmos_config_needs_no_other_argument(s3, tmp_path, monkeypatch):
    @attrs.define
    class Job:
        project: str = "cosmos"
        group: str = "video"
        name: str = "small"
        wandb_mode: str = "offline"
        path = "cosmos/video/small"
        path_local = str(tmp_path / path)

    pytest.importorskip("obstore")
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
    (tmp_path / "s3.secret").write_text(json.dumps({**keys, "endpoint_url": s3.endpoint}))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    s3.client.create_bucket(Bucket=f"{s3.name}-old")
    s3.client.put_object(Bucket=f"{s3.name}-old", Key=f"{Job.path}/wandb_id.txt", Body=b"earlier")
    store = functools.partial(argparse.Namespace, enabled=True, credentials=tmp_path / "s3.secret")
    checkpoint = argparse.Namespace(
        save_to_object_store=store(bucket=s3.name),
        load_from_object_store=store(bucket=f"{s3.name}-old"),
    )
    run = init_wandb(argparse.Namespace(job=Job(), checkpoint=checkpoint), object(), settings=QUIET)
    assert (run.id, run.project, run.group, run.name) == ("earlier", "cosmos", "video", "small")
    assert s3.get(f"{Job.path}/wandb_id.txt") == b"earlier\n"
    assert Path(Job.path_local, "config.yaml").exists()


@pytest.mark.usefixtures("wandb")
@pytest.mark.parametrize(
    "options", [{}, {"dir": "run"}, {"folder": "s3://b/run"}, {"folder": Path("s3://b/run")}]
)
def test_a_local_folder_is_asked_for(options):
    with pytest.raises(TypeError, match="needs folder="):
        init_wandb({}, **options)


async def test_other_ranks_do_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    assert init_wandb({}, folder=tmp_path) is None
    assert await init_wandb_async({}, folder=tmp_path) is None
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("variables", "first"),
    [
        ({}, True),
        ({"RANK": "-1", "LOCAL_RANK": ""}, True),
        ({"RANK": "0", "SLURM_PROCID": "2"}, True),
        ({"RANK": "8", "LOCAL_RANK": "0", "SLURM_PROCID": "0"}, False),
        ({"OMPI_COMM_WORLD_RANK": "1", "SLURM_PROCID": "0"}, False),
        ({"PMIX_RANK": "1"}, False),
        ({"PMI_RANK": "1"}, False),
        ({"SLURM_PROCID": "1"}, False),
        ({"SLURM_PROCID": "0", "LOCAL_RANK": "1"}, False),
        ({"NODE_RANK": "1", "LOCAL_RANK": "0"}, False),
    ],
    ids=str,
)
def test_the_launcher_tells_the_rank_before_torch_is_up(monkeypatch, variables, first):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert is_rank_zero() is first


def test_a_rank_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("RANK", "$SLURM_PROCID")
    with pytest.raises(ValueError, match=r"RANK='\$SLURM_PROCID'"):
        is_rank_zero()


def test_torch_distributed_overrules_the_launcher_once_it_is_up(tmp_path):
    pytest.importorskip("torch")
    code = """
        import os, sys
        import torch.distributed as distributed
        from aioresilient.integrations._rank import is_rank_zero

        rank = 0 if os.fork() else 1
        os.environ["RANK"] = str(1 - rank)
        before = is_rank_zero()
        distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
        os.write(1, f"{rank} {before} {is_rank_zero()}\\n".encode())
        distributed.barrier()
        distributed.destroy_process_group()
    """
    loopback = "lo" if os.uname().sysname == "Linux" else "lo0"
    done = run_python(code, tmp_path / "meeting", env={"GLOO_SOCKET_IFNAME": loopback})
    assert sorted(done.stdout.splitlines()) == ["0 False True", "1 True False"], done.stderr


@pytest.mark.parametrize(
    "config",
    [
        PLAIN,
        Training(Optimizer()),
        argparse.Namespace(**PLAIN),
        OmegaConf.create({**PLAIN, "data": "${oc.select:unset,'/data/é'}"}),
        Training(OmegaConf.structured(Optimizer)),
    ],
    ids=["dict", "attrs", "argparse", "omegaconf", "mixed"],
)
def test_each_kind_of_config_gives_the_same_data(config):
    assert json.dumps(plain_config(config)) == json.dumps(PLAIN)


def test_other_values_become_data_that_is_the_same_at_each_start():
    numpy = pytest.importorskip("numpy")
    values = [Precision.HALF, {"b", "a"}, Optimizer, json.loads, object(), {1: numpy.float64(0.5)}]
    values += [numpy.arange(2), functools.partial(max, 1, key=abs)]
    assert repr(plain_config({"values": values})["values"]) == repr(
        [
            "bf16",
            ["a", "b"],
            f"{__name__}.Optimizer",
            "json.loads",
            "builtins.object",
            {"1": 0.5},
            [0, 1],
            {"function": "builtins.max", "args": [1], "keywords": {"key": "builtins.abs"}},
        ]
    )


def test_a_config_that_is_no_mapping_or_contains_itself_is_refused():
    with pytest.raises(TypeError, match="not a list"):
        plain_config([1])
    config = {}
    config["self"] = config
    with pytest.raises(ValueError, match="contains itself"):
        plain_config(config)


@pytest.mark.usefixtures("wandb")
def test_the_example_continues_the_run_of_its_folder(tmp_path):
    (tmp_path / "wandb_id.txt").write_text("earlier\n")
    quiet = {f"WANDB_{name.upper()}": str(value).lower() for name, value in QUIET.items()}
    done = run_example("resumable_wandb_run.py", tmp_path, env=quiet)
    assert done.stdout == "earlier\n", done.stderr
    assert (tmp_path / "config.yaml").read_text() == "learning_rate: 0.1\nsteps: 5\n"
