"""Repository hosting services: GitHub through its API, and others through web links."""
