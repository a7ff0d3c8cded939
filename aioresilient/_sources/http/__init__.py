"""Files at `http://` and `https://` URLs."""
