"""Files, folders, archives and stdin become decoded text. Knows encodings, not log formats."""
