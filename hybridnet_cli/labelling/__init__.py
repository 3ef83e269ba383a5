"""Which labels to check and which to give next, and the page on which to give them."""
