"""Drop files or paste text, and see what became of each."""

from logscope.app import adding

adding.show(is_own_page=True)
