"""The transfer. Start at `transfer`, which shows the way of a byte.

Each line builds on those above it::

    sinks/          the protocols of a destination; the disk, memory, a bucket and a hash
    ranges/         one file's ranges, from its mirrors into a sink
    reuse/          the ranges that a file shares with another version on this machine
    failover        which mirrors to try next
    download        one try at a file: read, verify, publish
    file            one file, under the retry policy
    single_flight   callers that want the same bytes share one transfer
    manifest        all files of one source
    peers           the same on a node of a cluster, with its peers in place of the mirrors
    transfer        all sources of one call
    keep_going      the same, giving up single files and not the call
    inventory       what is there already, for `--dry-run` and `verify`
    operation       the parts of one call, put together
    upload, locks   calls whose sink is a bucket, or a hash
    engine          what the calls of one client share
"""

from aioresilient._platform import require_posix

require_posix()
