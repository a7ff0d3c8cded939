"""How any request is made: within the connection limits, and under the retry policy."""
