"""Every setting, declared once for the flags, the variables, the config file and Python.

Only the standard library is imported here, so that `--help` is quick.
"""
