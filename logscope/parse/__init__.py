"""Lines become typed events, by the grammars."""
