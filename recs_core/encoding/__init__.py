"""From checked tables to the arrays that models work on, with the rules applied to items and to users."""
