"""JSON, CSV, Markdown rows and other structured text, through standard parsers."""
