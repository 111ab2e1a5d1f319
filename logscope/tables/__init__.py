"""Tables as row classes. The schema, its comments and docs/tables.md all come from them."""
