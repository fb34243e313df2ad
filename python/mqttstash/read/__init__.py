"""Selecting messages and holding the results: Reader, Filter, Follow, Messages and Message."""
