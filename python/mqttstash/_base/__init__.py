"""Private support for all other folders: native calls, argument checks, display and process state."""
