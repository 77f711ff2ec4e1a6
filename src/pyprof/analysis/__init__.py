"""Pure functions over what a bundle holds."""
