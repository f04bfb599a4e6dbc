"""The life of a compiled program: found in memory, loaded from disk or compiled, and evicted."""
