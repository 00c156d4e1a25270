"""Container runtimes, the sandbox image, volumes and the egress proxy."""
