"""Bounded groups, thread offload that survives cancellation, and the I/O loop."""
