"""Every setting, declared once for its flag, its variable, the config file and Python.

Only the standard library is imported here, so that `--help` is quick.
"""
