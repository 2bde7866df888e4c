from recs_core.console import Step


def test_a_steps_sizes_leave_out_zeros_and_count_one_in_the_singular():
    step = Step()
    step.sizes(new_items=1200, rejected=0, splits=1, entries=1, batches=1, passes=1, profiles_reused=1)
    assert step.summary == "1,200 new items, 1 split, 1 entry, 1 batch, 1 pass, 1 profile reused"
