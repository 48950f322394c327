import pytest

from streamhw.designs.saxpy import saxpy
from streamhw.tools.sweeps import charts
from streamhw.util.charts import house_style


def test_the_resources_are_the_systems_so_the_ring_is_on_a_curve(swept):
    study = swept(saxpy, fcas=[1, 4], fold=1, board="alveo-u280")
    best, canvas = study.recommended, charts.Canvas("resources")
    charts._resources(canvas, charts.siblings(study))
    *curves, ring, _ = (y for each, _, y in canvas.spots if each is best)
    assert ring == pytest.approx(max(curves)) == pytest.approx(100 * best.figures.fill)


def test_huge_ticks_have_a_prefix_and_leave_room_for_the_label():
    with house_style():
        canvas = charts.Canvas("roofline", left=0.3)
        canvas.logarithmic("y")
        canvas.line([1, 2], [1e14, 1e18])
        canvas.label("x", "y")
        assert ">10P<" in canvas.finish().svg
        canvas.axes.figure.draw_without_rendering()
        assert canvas.axes.yaxis.label.get_window_extent().x0 > 0
