"""Operating system interfaces: paths, programs, locks, keyring, notifications and power."""
