"""Reading images and their labels, and preprocessing them."""
