"""A backtest's results as one self-contained page, from the template report.html."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from recs_core.ranker.training import describe_ranker
from recs_eval import charts
from recs_eval.hits import POPULAR_SHARE
from recs_eval.results import Results
from recs_eval.titles import TITLES, title_in_sentence
from recs_eval.verdict import verdict


def render_report(results: Results) -> str:
    """Return a backtest's report as one HTML page, with its charts embedded."""
    evaluation = results.settings.evaluation
    environment = Environment(
        loader=PackageLoader("recs_eval", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        results=results,
        verdict=verdict(results),
        k=evaluation.headline_k,
        orders_rated_items=evaluation.candidates == "rated",
        titles=TITLES,
        colours=charts.COLOURS,
        images=_images(results),
        describe_ranker=describe_ranker,
        title_in_sentence=title_in_sentence,
        popular_share=POPULAR_SHARE,
    )


def _images(results: Results) -> dict[str, str]:
    """Draw each chart that the results have the data for, by the name that the template knows it by."""
    evaluation = results.settings.evaluation
    metric = f"NDCG@{evaluation.headline_k}"
    images = {}
    if len(results.periods) > 1:
        images["periods"] = _chart_by_period(results, metric)
    if evaluation.candidates == "catalogue" and not results.is_session_log:
        images["coverage"] = _coverage_chart(results)
    if results.variety_curve:
        images["variety"] = _variety_chart(results, metric)
    for model, objectives in results.objectives.items():  # The training objective after each round.
        if len(objectives) > 1:
            images[f"{model} training"] = charts.training_curve(model, objectives)
    for model, ranker_report in results.ranker_reports.items():
        # A ranker that lost its validation is not used. "worth" is the NDCG that each group of signals adds.
        if ranker_report["used"]:
            images[f"{model} signals"] = charts.worth_of_signals(model, ranker_report["worth"])
    return images


def _chart_by_period(results: Results, metric: str) -> str:
    """Draw each model's NDCG in each test period, on the segment that the models are compared on."""
    ndcgs = {model: results.by_period(model, "ndcg", results.judged_by) for model in results.models}
    return charts.by_period(results.tested_on, ndcgs, metric)


def _coverage_chart(results: Results) -> str:
    """Draw the share of the catalogue that each model recommends, against its share of popular items."""
    points = {
        model: (results.value(model, "coverage"), results.value(model, "popular_share"))
        for model in results.models
    }
    return charts.popularity_against_coverage(points)


def _variety_chart(results: Results, metric: str) -> str:
    """Draw one model's coverage and NDCG at each value of `output.variety`, among the other models' points.

    The curve was measured only in the last period, so the points are of that period too.
    """
    curve_model = results.example_models[0]  # The first of the main models.
    period = results.last_period.trained_through.label
    other_points = {
        model: (results.value(model, "coverage", period=period), results.value(model, "ndcg", period=period))
        for model in results.models
        if model != curve_model
    }
    return charts.accuracy_against_variety(curve_model, results.variety_curve, other_points, metric)
