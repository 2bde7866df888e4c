"""DFM's training on Spark. `train.py` has the stages from start to end."""
