"""From checked tables to the arrays that models work on: the item index, and users in blocks."""
