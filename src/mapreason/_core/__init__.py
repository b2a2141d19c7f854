"""What every part shares: errors, files, tables, settings, HTTP and pictures."""
