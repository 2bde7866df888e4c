"""`recs-init`, the only part of the product that guesses. The command is public; these modules are not."""
