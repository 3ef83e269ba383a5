"""One function for each command. This layer alone reads flags, variables and config files."""
