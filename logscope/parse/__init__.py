"""Text becomes typed events: settle a source's form, peel prefixes, match the grammars, route to families."""
