"""A shop's rules, one to a module. `registry.py` lists them."""
