"""These modules read labels, and the tables that hold them."""
