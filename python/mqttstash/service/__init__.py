"""What `record` and `serve` run: a configuration, kept running, reloaded and watched."""
