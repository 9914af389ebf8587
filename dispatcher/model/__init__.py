"""The plain values that every other package speaks in. Times are seconds since the epoch."""
