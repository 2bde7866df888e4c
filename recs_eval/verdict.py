"""A backtest's outcome in a few sentences, for the console and the top of the report."""

from recs_eval.columns import ALL_USERS
from recs_eval.comparison import MAIN_MODELS, Comparison
from recs_eval.results import Results
from recs_eval.titles import TITLES, title_in_sentence


def verdict(results: Results) -> list[str]:
    """Return a backtest's outcome as a few sentences, for the console and the top of the report.

    The first is the headline: the best main model against its strongest rival.
    """
    # The task of the next item was not measured, so only users' lists are there to go by.
    if results.is_session_log and results.judged_by == ALL_USERS:
        return [
            "There is no verdict, since hardly a tested user had an event before the test.",
            "These figures compare only the lists for new users. A log of sessions is judged by each one's "
            "next item, which needs events.time and the task 'next_item'.",
        ]
    metric = f"NDCG@{results.settings.evaluation.headline_k}"
    has_main_model = any(model in MAIN_MODELS for model in results.models)
    has_other_incumbent = results.incumbent not in (None, results.best_baseline)

    # The last argument is a template for the rival's title.
    sentences = [_describe_comparison(results.comparisons, metric, "the best baseline, {},")]
    if has_main_model and has_other_incumbent:
        sentences.append(_describe_comparison(results.against_incumbent, metric, "{}"))
    if results.is_session_log:
        sentences.append("Hardly a tested user was known, so this goes by the next item of each session.")
    return sentences


def _describe_comparison(best_first: list[Comparison], metric: str, baseline_phrase: str) -> str:
    """Say how the best main model did against the baseline, whose title fills the {} of `baseline_phrase`."""
    main = next((comparison for comparison in best_first if comparison.model in MAIN_MODELS), None)
    if main is None or main.baseline is None or main.difference is None:
        best = best_first[0]
        return f"The best lists come from {title_in_sentence(best.model)}: {metric} {best.ndcg.value:.3f}."

    title = TITLES[main.model]
    baseline = baseline_phrase.format(title_in_sentence(main.baseline))
    baseline_ndcg = next(other.ndcg.value for other in best_first if other.model == main.baseline)
    figures = f"{metric} {main.ndcg.value:.3f} against {baseline_ndcg:.3f}"
    if main.difference.low <= 0 <= main.difference.high:  # The 95% interval of the difference includes zero.
        return f"{title} and {baseline} are too close to call: {figures}."

    verb = "beats" if main.difference.value > 0 else "loses to"
    claim = f"{title} {verb} {baseline}"
    gap = abs(main.difference.value)
    is_over_one_percent = 100 * gap > baseline_ndcg
    if baseline_ndcg > 0 and is_over_one_percent:
        claim += f" by {gap / baseline_ndcg:.0%}"
    return f"{claim.rstrip(',')}: {figures}."
