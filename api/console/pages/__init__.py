"""One module for each part of the console. A page asks the projections, and returns a Sheet."""
