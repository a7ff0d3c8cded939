"""Counting a call's progress, and showing it in a terminal, a log or a notebook."""
