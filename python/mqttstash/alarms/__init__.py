"""Alarms: the starts and ends of episodes, told to people and kept in the store."""
