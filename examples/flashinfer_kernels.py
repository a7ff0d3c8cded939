"""The start of a server that uses FlashInfer: fetch the kernels it will need, and any others later.

python examples/flashinfer_kernels.py '*/fmha/trtllm-gen/*'
"""

import sys

from aioresilient.integrations import flashinfer as kernels


def main(patterns: list[str]) -> None:
    # Every rank may do this at once: each file is fetched by one of them.
    cache = kernels.prefetch_cubins(include=patterns)
    print(f"{len(list(cache.rglob('*.cubin')))} kernels are ready in {cache}")

    # From here on, whatever else FlashInfer asks for is verified, resumed and retried too.
    kernels.install()


if __name__ == "__main__":
    main(sys.argv[1:])
