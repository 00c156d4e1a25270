"""The Qt front end, and the only package that imports Qt."""
