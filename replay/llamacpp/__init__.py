"""Replay llama.cpp runs and logits files with llama.cpp's programs, llama-cpp-python or a server."""
