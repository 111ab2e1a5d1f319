"""What changed in a window of time, against the time before it."""
