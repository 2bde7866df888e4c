"""A backtest's results as one self-contained page."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from recs_core.ranker.training import describe_ranker
from recs_eval import charts
from recs_eval.charts import COLOURS, TITLES
from recs_eval.comparison import MAIN_MODELS, Comparison
from recs_eval.evaluator import POPULAR_SHARE
from recs_eval.results import Results


def verdict(results: Results) -> list[str]:
    """Write the headline, on the better of our models against what it would replace, and then the rest."""
    if results.is_of_sessions and results.judged_by == "all":
        return [
            "There is no verdict, since hardly a tested user had an event before the test.",
            "These figures compare only the lists for new users. A log of sessions is judged by each one's "
            "next item, which needs events.time and the task 'next_item'.",
        ]
    best_baseline, incumbent = results.comparisons[0].baseline, results.incumbent
    sentences = [_against(results, results.comparisons, "the best baseline, {},")]
    if incumbent not in (None, best_baseline) and set(MAIN_MODELS) & {
        found.model for found in results.comparisons
    }:
        sentences.insert(0, _against(results, results.against_incumbent, "{}"))
    if results.is_of_sessions:
        sentences.append("Hardly a tested user was known, so this goes by the next item of each session.")
    return sentences


def render(results: Results) -> str:
    evaluation = results.settings.evaluation
    pages = Environment(
        loader=PackageLoader("recs_eval", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("report.html").render(
        results=results,
        verdict=verdict(results),
        k=evaluation.headline_k,
        rated=evaluation.candidates == "rated",
        models=[found.model for found in results.comparisons],
        titles=TITLES,
        colours=COLOURS,
        images=_images(results),
        describe_ranker=describe_ranker,
        in_a_sentence=_name,
        popular_share=POPULAR_SHARE,
    )


def _against(results: Results, ranked: list[Comparison], rival: str) -> str:
    metric = f"NDCG@{results.settings.evaluation.headline_k}"
    ours = next((found for found in ranked if found.model in MAIN_MODELS), None)
    if ours is None or ours.baseline is None or ours.difference is None:
        return f"The best lists come from {_name(ranked[0].model)}: {metric} {ranked[0].ndcg.value:.3f}."
    gap, theirs = ours.difference, next(found.ndcg.value for found in ranked if found.model == ours.baseline)
    name, rival = TITLES[ours.model], rival.format(_name(ours.baseline))
    figures = f"{metric} {ours.ndcg.value:.3f} against {theirs:.3f}"
    if gap.low <= 0 <= gap.high:
        return f"{name} and {rival} are too close to call: {figures}."
    margin = f" by {abs(gap.value) / theirs:.0%}" if 0 < theirs < 100 * abs(gap.value) else ""
    claim = f"{name} {'beats' if gap.value > 0 else 'loses to'} {rival}{margin}"
    return f"{claim.rstrip(',')}: {figures}."


def _images(results: Results) -> dict[str, str]:
    models, metric = [found.model for found in results.comparisons], f"NDCG@{results.length_of('all')}"
    images = {model: charts.training_curve(model, x) for model, x in results.objectives.items() if len(x) > 1}
    if len(results.periods) > 1:
        lines = {
            model: [
                results.value(model, "ndcg", results.judged_by, period.label) for period, _ in results.periods
            ]
            for model in models
        }
        images["periods"] = charts.by_period([label for _, label in results.periods], lines, metric)
    if results.settings.evaluation.candidates == "catalogue" and not results.is_of_sessions:
        points = {x: (results.value(x, "coverage"), results.value(x, "popular_share")) for x in models}
        images["coverage"] = charts.popularity_against_coverage(points)
    if results.varieties:
        drawn, last = results.shown[0], results.periods[-1][0].label
        others = {
            model: (results.value(model, "coverage", period=last), results.value(model, "ndcg", period=last))
            for model in models
            if model != drawn
        }
        images["variety"] = charts.accuracy_against_variety(drawn, results.varieties, others, metric)
    for model, ranker in results.rankers.items():
        if ranker["used"]:
            images[f"{model} signals"] = charts.worth_of_signals(model, ranker["worth"])
    return images


def _name(model: str) -> str:
    """Write a model's title for the middle of a sentence."""
    title = TITLES[model]
    return title[0].lower() + title[1:] if title[1].islower() else title
