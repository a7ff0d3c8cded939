"""One source onto many nodes, each of which runs the engine with the others as its peers.

It needs no Ray: a `Runtime` starts the nodes and carries their calls. Each line builds on those
above it::

    chunks, mesh, picker, coordinator      the plan: who reads which chunk, and from whom. No I/O
    messages, result, progress             what is sent, returned and shown
    store, origin, neighbours              a node's chunks, and the two ways that it gets them
    election, whole_files                  shared folders, and files that cannot be read in parts
    node                                   one node in one round
    round, transfer                        the driver: one round, and one call
"""
