"""Store, Stash and Archive, whose methods are the entry points to the folders below."""
