"""Whether the servers are the limit: what they deliver to a curl that throws every byte away."""

from harness.bench import CDN, LATENCY, one_file, small_files
from harness.dataset import MiB, WrongOutput
from harness.measure import environment, measure
from harness.shape import Shape

CONNECTIONS = 64
SLACK = 1.15  # The times include curl's own start and work.


def ceiling(bench, name):
    """The servers' own ceilings, on the same cores as the client"""
    with bench.dataset(one_file(32 * MiB)) as dataset:
        _drain(bench, "origin, unshaped", dataset, Shape(), CONNECTIONS)
        _drain(bench, "nginx with TLS", dataset, None, CONNECTIONS)
        ideal = CDN.connect_delay + CDN.request_delay + dataset.size / CDN.connection_rate
        seconds = _drain(bench, "origin as the CDN", dataset, CDN, CONNECTIONS)
        bench.judge(f"{name}: the CDN's time over its shape's ideal", seconds / ideal, SLACK)
    with bench.dataset(small_files(CONNECTIONS)) as dataset:
        rounds = 2048 // len(dataset.files)
        _drain(bench, "small files, unshaped", dataset, Shape(), rounds)
        ideal = rounds * len(dataset.files) / CONNECTIONS * LATENCY.request_delay
        seconds = _drain(bench, "small files at 30 ms", dataset, LATENCY, rounds)
        bench.judge(f"{name}: the small files' time over their ideal", seconds / ideal, SLACK)


def _drain(bench, label, dataset, shape, copies):
    with bench.server(dataset, shape) as server, bench.folder() as home:
        urls = [server.file_url(file.path) for file in dataset.files] * copies
        (home / "list").write_text("".join(f"url = {url}\noutput = /dev/null\n" for url in urls))
        command = ["curl", "--disable", "--no-progress-meter", "--fail", "--config", home / "list"]
        command += ["--parallel", "--parallel-immediate", "--parallel-max", CONNECTIONS]
        env = environment(home, CURL_CA_BUNDLE=server.ca_file)
        run = measure(command, env=env, server=server, limit=bench.limit)
    if run.timed_out or run.traffic.sent != dataset.size * copies:
        raise WrongOutput(f"{label} sent {run.traffic.sent:,} of {dataset.size * copies:,} bytes")
    print(
        f"  {label + ':':<23}{run.traffic.sent / run.seconds / 1e6:>6,.0f} MB/s,"
        f"{len(urls) / run.seconds:>7,.0f} requests/s,"
        f" with the server on {run.traffic.cpu / run.seconds:.2f} of a core"
    )
    return run.seconds
