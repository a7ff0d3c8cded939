"""Running calls in worker processes, each of which has an engine of its own. Start at `supervisor`.

Each line builds on those above it::

    messages  channel  machine    what is said; how it is carried; the GIL and the cores
    relay  remote_retry           progress goes to the parent, and the retry policy stays there
    child  process                the two ends of one worker
    pool  shards                  a client's workers; which of them gets which files
    supervisor                    where a call runs, and when it moves
"""
