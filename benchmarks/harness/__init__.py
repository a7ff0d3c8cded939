"""What the benchmarks share: files to serve, servers on loopback, and timing of whole processes.

    dataset = Dataset.generate(folder, {"model.safetensors": 256 * MiB})
    with Origin(dataset, Shape(link_rate=25e6)) as origin:
        run = measure(command, env=environment(home, HF_ENDPOINT=origin.url), server=origin)
    dataset.check(output)

Linux only: it relies on /proc, tmpfs and GNU time.
"""
