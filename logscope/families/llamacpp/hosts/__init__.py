"""Programs that run llama.cpp inside or behind them. Each is an adapter beside the reader of the engine."""
