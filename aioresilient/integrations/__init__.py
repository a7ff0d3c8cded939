"""Helpers for other packages. Each module imports its package only when it is used."""
