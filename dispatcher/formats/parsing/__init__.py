"""What every kind of file is read with: YAML and JSON, and single values such as durations and quantities."""
