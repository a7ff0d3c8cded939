"""The engine, which joins sources to the store by the plan."""
