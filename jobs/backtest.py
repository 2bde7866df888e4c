"""See which model wins on your log: spark-submit jobs/backtest.py --help"""

from recs_eval.backtest import main

if __name__ == "__main__":
    main()
