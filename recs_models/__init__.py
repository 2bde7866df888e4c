"""Every model that the product has. A module here that defines a `Model` is found without being listed."""
