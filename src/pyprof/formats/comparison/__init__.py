"""The differences between two recordings, as text and as a page."""
