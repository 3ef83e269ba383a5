"""The stages of work: each reads its inputs, calls the core, and caches the result."""
