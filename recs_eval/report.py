"""A backtest's results as one self-contained page."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from recs_core.ranker.fitting import in_words
from recs_eval import charts
from recs_eval.charts import COLOURS, TITLES
from recs_eval.comparison import OURS
from recs_eval.evaluator import POPULAR_SHARE
from recs_eval.results import Results


def verdict(results: Results) -> str:
    """Write one sentence on the better of our models, against the best baseline."""
    metric, ranked = f"NDCG@{results.settings.evaluation.headline_k}", results.comparisons
    ours = next((found for found in ranked if found.model in OURS), None)
    if ours is None or ours.baseline is None or ours.difference is None:
        best = ranked[0]
        return f"The best lists come from {_name(best.model)}: {metric} {best.ndcg.value:.3f}."
    gap, theirs = ours.difference, next(found.ndcg.value for found in ranked if found.model == ours.baseline)
    name, rival = TITLES[ours.model], f"the best baseline, {_name(ours.baseline)}"
    figures = f"{metric} {ours.ndcg.value:.3f} against {theirs:.3f}"
    if gap.low <= 0 <= gap.high:
        return f"{name} and {rival}, are too close to call: {figures}."
    margin = f", by {abs(gap.value) / theirs:.0%}" if 0 < theirs < 100 * abs(gap.value) else ""
    return f"{name} {'beats' if gap.value > 0 else 'loses to'} {rival}{margin}: {figures}."


def render(results: Results) -> str:
    evaluation, models = results.settings.evaluation, [found.model for found in results.comparisons]
    images = {}
    if len(results.periods) > 1:
        lines = {
            model: [results.value(model, "ndcg", period=p.label) for p, _ in results.periods]
            for model in models
        }
        images["periods"] = charts.by_period(
            [label for _, label in results.periods], lines, f"NDCG@{evaluation.headline_k}"
        )
    if evaluation.candidates == "catalogue":
        points = {
            model: (results.value(model, "coverage"), results.value(model, "popular_share"))
            for model in models
        }
        images["coverage"] = charts.popularity_against_coverage(points)
    for model, objectives in results.objectives.items():
        images[model] = charts.training_curve(model, objectives)
    for model, ranker in results.rankers.items():
        if ranker["used"]:
            images[f"{model} signals"] = charts.worth_of_signals(model, ranker["worth"])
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
        models=models,
        titles=TITLES,
        colours=COLOURS,
        images=images,
        in_words=in_words,
        popular_share=POPULAR_SHARE,
    )


def _name(model: str) -> str:
    """Write a model's title for the middle of a sentence."""
    title = TITLES[model]
    return title[0].lower() + title[1:] if title[1].islower() else title
