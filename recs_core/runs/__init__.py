"""How the previous run's lists fared against the events since, and the page that shows that over time."""
