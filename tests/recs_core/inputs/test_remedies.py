"""Files that are refused, and the right events once the refusal's remedy is applied."""

import pytest

from recs_core import InputError
from recs_core.config.loading import apply_overrides
from tests.support.frames import dataset, events_of

DAYS = [13, 14, 15, 16]
SECONDS = [1709251200 + 86_400 * (day - 1) for day in DAYS]  # In March 2024.
EVENTS = [(f"u{n}", f"i{n}", float(time), 1.0) for n, time in enumerate(SECONDS)]
ISO = [f"2024-03-{day}" for day in DAYS]


def log(times=ISO, notes=("ok",) * 4, more=()):
    lines = [f"u{n},i{n},{time},{note}" for n, (time, note) in enumerate(zip(times, notes, strict=True))]
    return "\n".join(["user,item,time,note", *lines, *more]) + "\n"


# Each case has the file, the settings of [events], and a part of the remedy that is right for the file.
CASES = {
    "open quote": (log(notes=["ok", '"open', "ok", "ok"]), {}, "multiLine=false"),
    "quote closed by an inch": (log(notes=["ok", '"open', 'Mix 12"', "ok"]), {}, "multiLine=false"),
    "open quote in the middle": (
        'user,note,item,time\nu0,"a,i0,2024-03-13\nu1,b",i1,2024-03-14\nu2,c,i2,2024-03-15\nu3,d,i3,2024-03-16',
        {},
        'quote=""',
    ),
    "backslash": (log(notes=['"a"', r'"b \""', '"c"', '"d"']), {}, "escape"),
    "short rows": (log().replace(",ok", "", 2), {}, "mode"),
    "anonymous users": (log(more=[f"{x},i0,2024-03-01,ok" for x in ("NA", "\\N", "")]), {}, "where"),
    "digits as seconds": (log([x.replace("-", "") for x in ISO]), {"time_format": "seconds"}, "yyyyMMdd"),
    "digits as millis": (log([x.replace("-", "") + "0000" for x in ISO]), {"time_format": "millis"}, "HHmm"),
    "micros": (log([x * 10**6 for x in SECONDS]), {"time_format": "seconds"}, "micros"),
    "seconds": (log(SECONDS), {"time_format": "millis"}, "seconds"),
    "minutes for the month": (log([f"{x}/03/2024" for x in DAYS]), {"time_format": "dd/mm/yyyy"}, "dd/MM"),
    "capitals": (log([f"{x} 00:00:00" for x in ISO]), {"time_format": "YYYY-MM-DD HH:MM:SS"}, "dd HH:mm:ss"),
    "hours of twelve": (log([f"{x} 00:00" for x in ISO]), {"time_format": "yyyy-mm-dd hh:mm"}, "MM-dd HH:mm"),
    "strftime": (log([f"3/{x}/2024" for x in DAYS]), {"time_format": "%m/%d/%Y"}, "M/d"),
    "no pattern": (log(SECONDS), {"time_format": "unix"}, "seconds"),
    "a spreadsheet's dates as seconds": (
        log([45351 + x for x in DAYS]),
        {"time_format": "seconds"},
        "spreadsheet",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("content", "events", "wanted"), CASES.values(), ids=CASES)
def test_the_remedy_reads_every_event(spark, tmp_path, content, events, wanted):
    (tmp_path / "log.csv").write_bytes(content.encode("cp1252"))
    config = {"events": {"path": f"{tmp_path}/log.csv", "time": "time"} | events}
    with pytest.raises(InputError) as refusal:
        dataset(spark, **config)
    remedy = next(remedy for remedy in refusal.value.remedies if wanted in remedy.as_override())
    assert str(remedy) in str(refusal.value)
    assert events_of(dataset(spark, **apply_overrides(config, [remedy.as_override()]))) == EVENTS


@pytest.mark.slow
def test_the_remedy_for_an_item_that_is_listed_twice_keeps_its_fullest_row(spark, tmp_path):
    (tmp_path / "log.csv").write_text(log())
    (tmp_path / "items.csv").write_text("item,colour,at\ni0,,9\ni0,blue,10\ni1,blue,1\n")
    config = {"events": {"path": f"{tmp_path}/log.csv"}}
    config["items"] = {"path": f"{tmp_path}/items.csv", "categorical": ["colour"]}
    with pytest.raises(InputError) as refusal:
        dataset(spark, **config)
    [remedy] = refusal.value.remedies
    data = dataset(spark, **apply_overrides(config, [remedy.as_override()]))
    assert data.catalogue.profiles.tolist() == [0, 0, -1, -1]


def test_all_faults_are_reported_at_once(spark, tmp_path):
    (tmp_path / "log.csv").write_text(log(["01/03/2024"] * 4).replace("u1", "1.0"))
    (tmp_path / "items.csv").write_text('item,colour,price\ni0,red,"1,500"\n')
    events = {"path": f"{tmp_path}/log.csv", "time": "time", "seen": "nte = 'ok'"}
    items = {"path": f"{tmp_path}/items.csv", "categorical": ["color"], "numeric": ["price"], "label": "name"}
    with pytest.raises(InputError, match="There are 7 faults") as refusal:
        dataset(spark, events=events, items=items, users={"path": f"{tmp_path}/nowhere"})
    for sign in ["time_format", "float_ids", "nte", "'colour'", "items.decimal", "items.label", "users.path"]:
        assert sign in str(refusal.value)
