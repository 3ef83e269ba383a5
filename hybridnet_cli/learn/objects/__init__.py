"""Finding objects: a network proposes boxes, and a classifier of crops names them."""
