"""`Client`, `Job` and the module's functions: option checks, and the way onto the I/O loop."""
