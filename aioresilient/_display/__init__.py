"""How progress looks in a terminal, a log and a notebook."""
