"""The page of a sweep, and the pipeline on a job's page."""

import re

from dispatcher.model.fleet import Fleet, QueueSpec
from dispatcher.model.matrix import Matrix, MatrixAxis
from dispatcher.model.pipelines import Dependency
from tests.support.service import job
from tests.web.test_pages import next_page, text_of


def after(*names):
    return tuple(map(Dependency, names))


def boxes(page):
    """The column of each stage in the drawing, by its name."""
    found = re.findall(r'<title>([^<]*)</title>\s*<rect x="(\d+)"', page)
    columns = sorted({int(x) for _, x in found})
    return {name: columns.index(int(x)) for name, x in found}


async def test_a_sweeps_page_has_its_counts_and_each_copys_values(site):
    matrix = Matrix((MatrixAxis("lr", ("<b>0.1", "0.01")), MatrixAxis("seed", tuple(map(str, range(60))))))
    await site.admin.submit(job("train", matrix=matrix, max_running=2))
    await site.admin.CancelJobs(selection={"jobs": ["train-1"]})
    page = await site.page("/sweeps/train")
    assert "All 120 Pending 119 Cancelled 1" in text_of(page)
    assert "<b>0.1" not in page
    assert "100 Pending 0.01 40 Throttled" in text_of(await site.page(next_page(page)))
    assert re.findall(r'id="copy-(\d+)"', await site.page("/sweeps/train?state=cancelled")) == ["1"]
    assert "Copy 61 of the sweep train 119 of 120 left lr=0.01 seed=1" in text_of(
        await site.page("/jobs/train-61")
    )
    await site.page("/sweeps/nothing", status=404)


async def test_a_jobs_page_draws_the_part_of_its_pipeline_that_the_viewer_may_see(site):
    await site.server.apply(Fleet(queues=(QueueSpec("other"),)))
    [hidden] = await site.admin.submit(job("hidden", queue="other"))
    await site.admin.submit(
        job("prepare", after=after(hidden.id)),
        job("train", copies=3, after=after("prepare")),
        job("report", after=after("train", "prepare")),
        job("unseen", queue="other", after=after("report")),
    )
    whole = {"hidden": 0, "prepare": 1, "train": 2, "report": 3, "unseen": 4}
    assert boxes(await site.page("/jobs/train-1")) == whole
    page = await site.page("/jobs/report", await site.token("ada", queues=["default"]))
    assert boxes(page) == {hidden.id: 0, "prepare": 1, "train": 2, "report": 3}

    await site.admin.submit(job("root"), *(job(f"leaf{n}", after=after("root")) for n in range(30)))
    page = await site.page("/jobs/root")
    assert (len(boxes(page)), "only the part near this job" in page) == (9, True)
