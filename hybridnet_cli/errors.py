"""The errors that a user can mend. Each message names the file, the cause and the way out."""


class HybridNetError(Exception):
    """Bad or mismatched input, or an output that cannot be written."""


class SettingsError(HybridNetError, ValueError):
    """Settings that are wrong whatever the input."""
