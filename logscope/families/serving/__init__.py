"""What vLLM and SGLang share. It is no family itself."""
