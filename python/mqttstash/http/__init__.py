"""One server for the explorer's page and the read-only API, and `connect`, which reads through it."""
