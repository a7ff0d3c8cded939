"""Where bytes go. `base` has the protocols."""
