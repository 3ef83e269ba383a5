"""Where images lie: one module for each kind of folder or container."""
