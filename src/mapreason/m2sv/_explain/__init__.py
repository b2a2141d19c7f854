"""Why models fail: directions, failure modes and probes."""
