"""The `aioresilient` command."""
