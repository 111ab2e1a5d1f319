"""Tell each new finding of a watched log, once."""
