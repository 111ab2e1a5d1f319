"""`logscope run`: run a program, and keep its log with what logs leave out. It imports nothing heavy."""
