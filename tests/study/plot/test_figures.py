import io
import re
import sys
from xml.etree import ElementTree

import pytest

import memplan
from memplan import Buffer, InputError, InvalidPlanError, Plan, Problem, Progress, Result, Status
from memplan.study import compare, plot


def svg_texts(ax):
    import matplotlib

    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    return [element.text for element in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")]


def titles(figure):
    return [title for ax in figure.axes if (title := ax.get_title("left"))]


def test_a_96_byte_plan_has_axes_in_bytes(pyplot):
    problem = Problem([Buffer("x", 64, (0, 2)), Buffer("y", 32, (1, 3))])
    texts = svg_texts(plot.memory_map(problem, Plan.from_offsets(problem, [0, 64])))
    assert {"offset (bytes)", "80", "x", "y", "96 bytes, at the bound"} <= set(texts)


def test_the_map_has_load_bound_and_peak(pyplot, three):
    problem, _, wasteful = three
    _, ax = pyplot.subplots()
    assert plot.memory_map(problem, wasteful, ax=ax) is ax
    load, bound = ax.lines
    assert list(load.get_ydata()) == [16, 32, 64, 48, 48]
    assert list(bound.get_ydata()) == [64, 64]
    [boxes] = ax.collections
    warm = [
        p.get_extents() for p, c in zip(boxes.get_paths(), boxes.get_facecolor(), strict=True) if c[0] > c[2]
    ]
    assert sorted((box.x0, box.x1, box.y0, box.y1) for box in warm) == [(1, 3, 16, 32), (2, 4, 32, 80)]


def test_each_pool_in_use_gets_a_panel_in_its_own_unit(pyplot, two_pools):
    figure = plot.memory_map(*two_pools).figure
    assert titles(figure) == [
        "sram: 64 of 64 bytes (100% full)\nthe least for these buffers",
        "dram: 1,048,576 bytes, no limit\nthe least for these buffers",
    ]
    assert [ax.get_ylabel() for ax in figure.axes[1:]] == ["offset (bytes)", "offset (KiB)"]
    assert titles(plot.memory_map(*two_pools, pool="unused").figure) == ["unused: 0 bytes, no limit"]


@pytest.mark.parametrize(
    "make_axes", [lambda f: f.add_subplot(212), lambda f: f.add_axes((0.1, 0.1, 0.8, 0.4))]
)
def test_plans_side_by_side_share_a_scale_and_stay_inside_the_axes(pyplot, three, make_axes):
    problem, optimal, wasteful = three
    figure = pyplot.figure()
    plot.side_by_side(problem, {"greedy": wasteful, "best": optimal}, ax=make_axes(figure))
    assert titles(figure) == ["greedy: 80 bytes, 25.0% above the bound", "best: 64 bytes, at the bound"]
    _, left, right = figure.axes
    assert left.get_ylim() == right.get_ylim()
    assert left.get_position().x1 < right.get_position().x0
    assert left.get_position().y1 <= 0.5


def test_the_map_of_a_model_counts_in_operators_and_says_what_it_relies_on(pyplot, model):
    ax = plot.memory_map(*model)
    assert [(t.get_position()[0], t.get_text()) for t in ax.get_xticklabels()] == [
        (1.5, "#0"),
        (2.5, "#1"),
        (3.5, "#2"),
    ]
    assert ax.get_xlabel() == "operator\nrelies on --reorder, --in-place, --target cmsis-nn-mve"


def test_loads_and_stores_are_marked_where_they_happen(pyplot, spilling):
    ax = plot.memory_map(spilling, memplan.spill(spilling, staged=True, workers=1), pool="sram")
    _, loads, stores = ax.collections
    assert (loads.get_offsets().tolist(), stores.get_offsets().tolist()) == ([[2, 32]], [[1, 32]])


@pytest.mark.parametrize("suffix", ["pdf", "eps"])
def test_saved_figures_have_no_type_3_fonts(pyplot, three, tmp_path, suffix):
    def has_type_3():
        pyplot.savefig(file := tmp_path / f"figure.{suffix}")
        return bool(re.search(rb"/Type3|/FontType 3 def", file.read_bytes()))

    plot.memory_map(*three[:2])
    assert not has_type_3()
    plot.interference(three[0], ax=pyplot.figure().subfigures(1, 2)[0].subplots())
    assert not has_type_3()
    pyplot.subplots()
    assert has_type_3(), "figures that memplan has not drawn on keep Matplotlib's settings"


def test_a_figure_can_be_one_of_several_pages(pyplot, three, tmp_path):
    from matplotlib.backends.backend_pdf import PdfPages

    figure = plot.memory_map(*three[:2]).figure
    with pyplot.rc_context({"pdf.compression": 0}), PdfPages(tmp_path / "pages.pdf") as pages:
        pages.savefig(figure)
    # The file's font takes one byte for a character, so the text must not have two.
    assert b"\x00o\x00f\x00f" not in (tmp_path / "pages.pdf").read_bytes()


def test_names_stay_text(pyplot, awkward, awkward_names):
    texts = svg_texts(plot.memory_map(*awkward))
    assert {*awkward_names, "_a&b\\x00"} - set(texts) == {"_a&b\x00"}
    assert awkward_names[0] in svg_texts(plot.interference(awkward[0]))


@pytest.mark.parametrize("buffers", [[], [Buffer("nothing", 0, (0, 1))], [Buffer("never", 8, (3, 3))]])
def test_problems_with_nothing_live_can_be_drawn(pyplot, buffers):
    problem = Problem(buffers)
    assert "offset (bytes)" in svg_texts(
        plot.memory_map(problem, Plan.from_offsets(problem, [0] * len(buffers)))
    )
    assert "heaviest clique" in svg_texts(plot.interference(problem))


@pytest.mark.slow
def test_sixty_thousand_buffers_give_a_small_svg_and_a_part_of_the_graph(pyplot):
    problem = Problem(Buffer(f"b{k}", 64, (k, k + 3000)) for k in range(60_000))
    ax = plot.memory_map(problem, Plan.from_offsets(problem, (k % 3000 * 64 for k in range(60_000))))
    assert len(ax.collections[0].get_paths()) == 60_000
    assert max(ax.lines[0].get_ydata()) == 3000 * 64
    ax.figure.savefig(file := io.BytesIO(), format="svg")
    assert len(file.getvalue()) < 1_000_000
    assert plot.interference(problem).get_title("left").splitlines() == [
        "Heaviest clique: 192,000 bytes in 3,000 of 60,000 buffers",
        "160 of 60,000 buffers shown",
    ]


def test_of_many_buffers_the_graph_shows_those_nearest_the_clique(pyplot):
    problem = Problem(Buffer(f"b{k}", 1 + 9 * (k in (200, 201)), (k, k + 2)) for k in range(400))
    ax = plot.interference(problem)
    assert ax.get_title("left").endswith("160 of 400 buffers shown")
    assert [len(lines.get_paths()) for lines in ax.collections[:2]] == [158, 1]


def test_the_graph_marks_the_heaviest_clique_not_the_largest(pyplot):
    triangle = [Buffer(name, 1, conflicts=list("abc")) for name in "abc"]
    ax = plot.interference(Problem([*triangle, Buffer("heavy", 10, conflicts=["a"])]))
    assert ax.get_title("left") == "Heaviest clique: 11 bytes in 2 of 4 buffers"
    others, clique, _ = ax.collections
    assert (len(others.get_paths()), len(clique.get_paths())) == (3, 1)


def test_progress_follows_the_history_to_the_end_of_the_solve(pyplot, three):
    history = (
        Progress(0.1, None, 48, "clique"),
        Progress(0.2, 96, 48, "bump"),
        Progress(0.5, 80, 64, "search"),
    )
    ax = plot.progress(Result(Status.FEASIBLE, three[2], 80, 64, seconds=2.0, history=history))
    plans, bounds = ax.lines
    assert list(plans.get_xdata()) == [0.1, 0.2, 0.5, 2.0]
    assert list(plans.get_ydata())[1:] == [96, 80, 80]
    assert list(bounds.get_ydata()) == [48, 48, 64, 64]


def test_the_profile_counts_a_failed_run_as_never_within_a_gap(pyplot, three):
    easy = Problem([Buffer("only", 8, (0, 1))])
    planners = {"_$bump^$": "bump", "overlapping": lambda p: Plan.from_offsets(p, [0] * len(p.buffers))}
    ax = plot.performance_profile(compare({"three": three[0], "easy": easy}, planners))
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    curves = {label: line.get_xydata().tolist() for label, line in zip(labels, ax.lines, strict=True)}
    assert labels == ["auto", "_$bump^$", "overlapping"]
    assert curves["auto"][0] == [0, 1]
    assert curves["_$bump^$"][:2] == [[0, 0.5], [0.25, 1]]
    assert curves["overlapping"][-1][1] == 0.5
    assert "_$bump^$" in svg_texts(ax)


def test_the_profile_counts_an_unsupported_run_as_a_loss_only_if_asked(pyplot):
    problems = {"free": Problem([Buffer("a", 8, (0, 1))]), "pin": Problem([Buffer("a", 8, (0, 1), offset=0)])}
    comparison = compare(problems, "xla")
    for counted, label, share in ((False, "xla (1 unsupported)", 1), (True, "xla", 0.5)):
        ax = plot.performance_profile(comparison, count_unsupported=counted)
        assert ax.get_legend().get_texts()[-1].get_text() == label
        assert ax.lines[-1].get_ydata()[-1] == share


def test_what_cannot_be_drawn_is_refused_with_the_reason(pyplot, three):
    problem, optimal, _ = three
    with pytest.raises(InvalidPlanError, match="overlap"):
        plot.memory_map(problem, Plan.from_offsets(problem, [0, 0, 0]))
    with pytest.raises(InputError, match="infeasible, so there is no plan"):
        plot.memory_map(problem, memplan.solve(problem.with_capacity(8)))
    with pytest.raises(InputError, match="no pool 'sram'; the pools are 'main'"):
        plot.memory_map(problem, optimal, pool="sram")
    with pytest.raises(InputError, match="must map titles to plans"):
        plot.side_by_side(problem, [optimal])
    with pytest.raises(InputError, match="no history"):
        plot.progress(Result(Status.OPTIMAL, optimal, 64, 64))
    with pytest.raises(InputError, match="no profile"):
        plot.performance_profile([])
    assert not pyplot.get_fignums()


def test_only_the_html_map_works_without_matplotlib(monkeypatch, three):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    assert "64 bytes, at the bound" in plot.interactive_map(*three[:2])
    with pytest.raises(InputError, match=r'pip install "\.\[plot\]"'):
        plot.memory_map(*three[:2])
