"""Tests against the brokers that people run, each with its default settings."""
