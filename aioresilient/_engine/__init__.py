"""The transfer. Start at `transfer`, which shows the way of a byte.

Each line builds on those above it::

    sinks/          the protocols of a destination; the disk and memory
    ranges/         one file's ranges, from its mirrors into a sink
    failover        which mirrors to try next
    download        one try at a file: read, verify, publish
    file            one file, under the retry policy
    single_flight   callers that want the same bytes share one transfer
    manifest        all files of one source
    peers           the same on a node of a cluster, with its peers in place of the mirrors
    transfer        all sources of one call
    inventory       what is there already, for `--dry-run` and `verify`
    operation       the parts of one call, put together
    engine          what the calls of one client share
"""

from aioresilient._platform import require_posix

require_posix()
