"""A source holds images, and there is one module for each kind of folder or container."""
