"""Plain data and pure functions: requests, manifests, digests, safe paths. No I/O or clock."""
