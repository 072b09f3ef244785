"""The schema of the config, and the loading and validation of config files."""
