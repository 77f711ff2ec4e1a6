"""The HTML report: one offline page for every instrument."""
