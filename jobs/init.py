"""Write a config for your files: spark-submit jobs/init.py FILE... --output shop.toml"""

from recs_init.job import main

if __name__ == "__main__":
    main()
