"""Sending messages through a Client: Action, Task and Replay."""
