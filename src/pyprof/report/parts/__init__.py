"""The data of each instrument's views and tracks. A part's `gather(draft)` gives None for nothing to show."""
