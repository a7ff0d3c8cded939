"""The plan for many nodes: which node reads which chunk, and from whom."""
