"""A shop's rules, one to a module. A module here that defines a `Rule` is found without being listed."""
