"""Registration and relocation of the user's repositories."""
