"""What jobs keep on a filesystem, and how jobs that overlap or die share it."""
