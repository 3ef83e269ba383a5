"""Objects within larger images: their boxes, the files that mark them, and their pixels."""
