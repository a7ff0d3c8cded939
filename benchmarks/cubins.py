"""Race `aioresilient cubins` against FlashInfer's own downloader, on many small kernels.

Both are whole processes that fill an empty cache from a loopback repository with 30 ms a request.
It needs flashinfer-python, which may be installed with --no-deps. The exit status is 1 if the
target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from harness import machine
from harness.bench import LATENCY
from harness.dataset import Dataset, KiB
from harness.measure import environment, measure
from harness.origin import Origin
from harness.report import print_table, summarise

from tests.support.data import blob
from tests.support.flashinfer import installed, make_repository, write_package

TARGET = 3
KERNEL_SIZE = 16 * KiB
LIMIT = 600

# Its real download_artifacts(). It is spared its imports of torch and CUDA, and its scraping of
# HTML indexes: it takes the names from the checksum lists, as we do.
FLASHINFER = """
import sys
from flashinfer import artifacts
artifacts.get_subdir_file_list = lambda: artifacts.get_checksums(sys.argv[1:]).items()
artifacts.download_artifacts()
"""


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=10_000, help="how many (10000)")
    parser.add_argument("--runs", type=int, default=1, help="runs of each tool (1)")
    parser.add_argument("--dir", type=Path, default=Path("/var/tmp"), help="where the caches go")
    return parser.parse_args()


def publish(folder, kernels):
    """Write the repository, and a FlashInfer that pins it. Returns its files and its folders."""

    def files_of(family):
        count = kernels - 7 if "/fmha/trtllm-gen/" in family else 1
        return {f"kernel{n}.cubin": blob(KERNEL_SIZE, f"{family}{n}") for n in range(count)}

    repository = make_repository(files_of)
    write_package(folder / "site", repository)
    for path, content in repository.items():
        (folder / "served" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "served" / path).write_bytes(content)
    families = [path.removesuffix("checksums.txt") for path in repository if path.endswith(".txt")]
    served = Dataset.scan(folder / "served")
    return served, families


def run(command, served, origin, folder):
    with tempfile.TemporaryDirectory(dir=folder) as home:
        cache = Path(home, "cubins")
        env = environment(home, PYTHONPATH=folder / "site")
        env = {name: value for name, value in env.items() if not name.startswith("FLASHINFER_")}
        env["FLASHINFER_CUBIN_DIR"] = str(cache)
        env["FLASHINFER_CUBINS_REPOSITORY"] = origin.file_url("")
        result = measure(command, env=env, server=origin, limit=LIMIT)
        kernels = [file for file in served.files if file.path.endswith(".cubin")]
        Dataset(served.folder, kernels).check(cache)
    return result


def main():
    options = parse_arguments()
    if not installed():
        sys.exit("FlashInfer is not installed; run: pip install --no-deps flashinfer-python")
    with tempfile.TemporaryDirectory(prefix="aioresilient-benchmark-", dir=options.dir) as name:
        folder = Path(name).resolve()
        served, families = publish(folder, options.kernels)
        tools = {
            "aioresilient": [sys.executable, "-m", "aioresilient", "cubins", "-q"],
            "flashinfer": [sys.executable, "-c", FLASHINFER, *families],
        }
        print(
            f"{len(served.files) - len(families):,} kernels of {KERNEL_SIZE // KiB} KiB, "
            f"onto {machine.file_system(folder)}, with {machine.processor()}"
        )
        runs = {tool: [] for tool in tools}
        with Origin(served, LATENCY) as origin:
            for _ in range(options.runs):
                for tool, command in tools.items():
                    runs[tool].append(run(command, served, origin, folder))
    rows = {tool: summarise(results, LIMIT) for tool, results in runs.items()}
    print_table(rows)
    ratio = rows["flashinfer"]["seconds"] / rows["aioresilient"]["seconds"]
    print(
        f"  {ratio:.1f} times as fast (at least {TARGET}: {'met' if ratio >= TARGET else 'MISSED'})"
    )
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
