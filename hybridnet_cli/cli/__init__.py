"""This package is the command line: its flags, its help, its messages and its exit status."""
