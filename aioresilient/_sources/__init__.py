"""Where bytes come from. Every source can list files and read a range; see `base`."""
