"""Labels, and the tables that hold them."""
