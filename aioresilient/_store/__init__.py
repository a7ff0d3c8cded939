"""Where bytes go: partial files, journals, locks, and the Hub cache and folder layouts."""
