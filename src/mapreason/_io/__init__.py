"""What every package shares: errors, files, tables, settings, HTTP and pictures."""
