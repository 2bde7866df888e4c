"""`[experiment]`: a control group, what each user did during the experiment, and the lists' lift."""
