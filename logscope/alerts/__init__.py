"""Raise one alert for each new finding of a watched log."""
