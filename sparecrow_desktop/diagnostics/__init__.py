"""The checks of `sparecrow doctor`."""
