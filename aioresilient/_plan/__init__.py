"""Pure decisions: manifests, safe paths, range sets, the scheduler. No I/O, clock or asyncio."""
