"""Logits files."""
