import pytest

from streamhw.designs.saxpy import saxpy
from streamhw.tools.sweeps.report import Answer
from tests.tools.sweeps.samples import user_board


def test_constraints_and_the_objective_pick_the_point(swept):
    def pick(**goal):
        return swept(saxpy, fcas="1:6", device="xc7a35t", **goal).recommended.choice.fcas

    rows = swept(saxpy, fcas="1:6", device="xc7a35t").rows()
    assert pick() == 6
    assert pick(max_watts=rows[2]["watts"]) == 3
    assert pick(objective="power") == 1
    assert pick(objective="area", min_throughput=rows[3]["call_items_per_second"]) == 4


def test_behind_a_slow_link_the_smallest_design_wins_and_the_answer_says_why(swept, tmp_path):
    study = swept(
        saxpy, fcas="1:6", device="lfe5u-85f", board=user_board(tmp_path / "b.toml", 0.08)
    )
    answer = Answer.of(study)
    assert study.recommended.choice.fcas == 1
    assert answer.headline.startswith("No point beats the CPU")
    assert study.recommended.figures.speedup_with_overlap == pytest.approx(0.1, rel=0.02)
    assert (
        "8 bytes in and 4 out, and 0.08 GB/s each way carries 10 M" in dict(answer.remarks)["Limit"]
    )


def test_a_device_with_free_transfers_is_not_ranked_against_one_that_pays(swept):
    study = swept(saxpy, fcas=8, device="xc7a35t,xc7z020")
    free, paying = study.results
    assert free.figures.speedup_with_overlap > 5 * paying.figures.speedup_with_overlap
    assert paying.recommended and paying.pareto
    assert "xc7a35t" in dict(Answer.of(study).remarks)["Not ranked"]


def test_a_win_is_stated_with_its_interval_and_the_command_that_builds_it(swept, cpu):
    cpu(1e7)
    settings = {"fcas": "1,2", "mhz": 150, "format": "float16", "flush_subnormals": True}
    study = swept("saxpy", device="xck26", **settings)
    answer, speedup = Answer.of(study), study.recommended.figures.speedup_with_overlap
    assert f"2 FCAs at fold 1 on xck26: a modelled {speedup:.1f}x" in answer.headline
    low, _, high = dict(answer.remarks)["Interval"].replace("x", "").replace(",", "").split()[:3]
    assert float(low) < speedup < float(high)
    assert answer.command == (
        "streamhw build saxpy --fcas 2 --fold 1 --device xck26 --mhz 150 --format float16 "
        "--flush-subnormals"
    )


@pytest.mark.parametrize(
    ("settings", "headline", "nearest"),
    [
        ({"fcas": "500,900"}, "No point fits.", "500 FCAs"),
        ({"fcas": "1,2", "max_watts": 0}, "No point meets the constraints.", "1 FCA"),
        ({"fcas": "1,2", "min_throughput": 1e12}, "No point meets the constraints.", "2 FCAs"),
    ],
)
def test_with_nothing_to_recommend_the_answer_gives_the_nearest_miss(
    swept, settings, headline, nearest
):
    answer = Answer.of(swept(saxpy, device="xc7a35t", **settings))
    assert (answer.headline, answer.command) == (headline, None)
    assert dict(answer.remarks)["Nearest"].startswith(nearest)
