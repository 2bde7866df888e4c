"""Search for better settings: spark-submit jobs/tune.py --help"""

from recs_eval.tune import main

if __name__ == "__main__":
    main()
