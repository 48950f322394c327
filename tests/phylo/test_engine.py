import json
from dataclasses import replace

import numpy as np
import pytest

from streamhw import load_board
from streamhw.phylo import TreeEngine, load_problem, log_likelihood, site_log_likelihoods
from streamhw.phylo.model import parse_model
from streamhw.phylo.projection import project
from streamhw.util.errors import InputError
from tests.phylo.test_likelihood import SHARED, fasta, in_logs

HKY = "HKY{4}+F{0.3,0.2,0.2,0.3}"


@pytest.fixture(scope="module")
def native():
    return TreeEngine(backend="cpu")


def random_problem(saved, model, letters="AAAAACGTRYN-", taxa=12, sites=23, seed=0):
    random = np.random.default_rng(seed)
    sequences = ["".join(random.choice(list(letters), sites)) for _ in range(taxa)]
    clades = [f"t{number}:{random.exponential(0.2)}" for number in range(taxa)]
    while len(clades) > 1:
        random.shuffle(clades)
        count = random.integers(2, 4)
        clades[:count] = [f"({','.join(clades[:count])}):{random.choice([0, 0.1, 3])}"]
    return load_problem(saved(fasta(sequences)), saved(clades[0]), model)


def cases(name):
    if not SHARED.is_dir():
        pytest.skip("../shared/phylo is absent")
    (case,) = (c for c in json.loads((SHARED / "cases.json").read_text()) if c["name"] == name)
    for expected in case["expected"].values():
        problem = load_problem(SHARED / case["alignment"], SHARED / case["tree"], expected["model"])
        yield problem, pytest.approx(expected["log_likelihood"], abs=case["tolerance"])


@pytest.mark.parametrize("name", ["primates", "ds1", "flua", "rrna150", "rbcl500"])
def test_every_real_case_is_within_its_tolerance(native, name):
    for problem, expected in cases(name):
        assert log_likelihood(problem, native) == expected


@pytest.mark.parametrize("rates", ["", "+I{0.3}", "+G2{1}", "+I{0.1}+G7{0.4}"])
def test_any_number_of_rates_matches_a_float64_reference(native, saved, rates):
    problem = random_problem(saved, HKY + rates, seed=len(rates))
    assert log_likelihood(problem, native) == pytest.approx(in_logs(problem), abs=1e-7 * 12 * 23)


def test_proteins_match_a_float64_reference(saved):
    problem = random_problem(saved, "LG+I{0.1}+G4{0.7}", "ARNDCQEGHILKMFPSTWYVBZX-")
    found = log_likelihood(problem, TreeEngine(20, "cpu"))
    assert found == pytest.approx(in_logs(problem), abs=1e-7 * 12 * 23)


@pytest.mark.long
def test_the_rtl_agrees_with_the_native_code_for_two_trees_with_no_rebuild(native, saved):
    engine = TreeEngine()
    for seed in range(2):
        problem = random_problem(saved, HKY + "+I{0.2}+G5{0.5}", taxa=9 + seed, sites=90, seed=seed)
        simulated, compiled = (site_log_likelihoods(problem, each) for each in (engine, native))
        # Only the logarithms differ.
        assert simulated == pytest.approx(compiled, abs=2e-7)
    assert engine.usage.jobs == 2


@pytest.mark.long
def test_the_protein_rtl_matches_a_float64_reference(saved):
    problem = random_problem(saved, "WAG+G2{0.7}", "ARNDCQEGHILKMFPSTWYVBZX-", taxa=5)
    found = log_likelihood(problem, TreeEngine(20, fold=20))
    assert found == pytest.approx(in_logs(problem), abs=1e-7 * 5 * 23)


@pytest.mark.slow
def test_a_deep_tree_is_rescaled(native, saved):
    taxa = 1500
    tree = "(" * (taxa - 1) + "t0:1" + "".join(f",t{n}:1):0.1" for n in range(1, taxa))
    problem = load_problem(saved(fasta(["ACGT"[n % 4] for n in range(taxa)])), saved(tree), "JC")
    assert log_likelihood(problem, native) == pytest.approx(in_logs(problem), abs=1e-7 * taxa)


@pytest.mark.slow
def test_a_polytomy_beyond_float32_falls_back_with_a_notice(native, saved, caplog):
    tree = f"({','.join(f't{n}:0.01' for n in range(300))});"
    problem = load_problem(saved(fasta(["A"] * 100 + ["C"] * 200)), saved(tree), "JC")
    assert log_likelihood(problem, native) == pytest.approx(in_logs(problem), abs=1e-7 * 300)
    assert "one node at a time" in caplog.text


def test_an_impossible_site_is_named(native, saved):
    problem = load_problem(saved(fasta(["AAC", "AAG", "ACG"])), saved("(t0:0,t1:0,t2:1);"), "JC")
    with pytest.raises(InputError, match="site 3 has a likelihood of zero"):
        log_likelihood(problem, native)


def ladder_with_a_changed_top(engine, patterns, taxa=30):
    model, random = parse_model("JC+G4{1}"), np.random.default_rng(0)
    partition, short = engine.partition(patterns, 4), model.transitions(0.1, model.rates)
    for tip in range(taxa):
        partition.set_tip(tip, 1 << random.integers(4, size=patterns))
    for tip in range(1, taxa):
        partition.join(taxa + tip, taxa + tip - 1 if tip > 1 else 0, short, tip, short)
    root = 2 * taxa - 1
    for length in (0.1, 0.2, 0.3):
        partition.join(root, root - 1, short, taxa - 1, model.transitions(length, model.rates))
        before = engine.usage.calls
        total = partition.log_likelihood(root, model.frequencies, model.weights).total
    return total, engine.usage.calls - before


def test_a_changed_branch_reuses_the_kept_nodes():
    (kept, few), (fresh, many) = (
        ladder_with_a_changed_top(TreeEngine(backend="cpu", keep=keep), 50)
        for keep in ("all", "none")
    )
    assert kept == fresh
    assert (few, many) == (4 + 4 + 1, 29 * 4 + 4 + 1)


@pytest.mark.parametrize("keep", ["all", "reused", "none"])
def test_random_edits_and_their_undoing_match_a_float64_reference(keep):
    """As MrBayes makes them: each node has two numbers, and a rejected change flips back."""
    random, model, taxa = np.random.default_rng(1), parse_model(HKY + "+G2{1}"), 20
    engine = TreeEngine(backend="cpu", keep=keep)
    partition, values = engine.partition(9, 2), {}
    for tip in range(taxa):
        sets = random.choice([1, 2, 4, 8, 15, *[5, 14][: tip % 3]], 9)
        partition.set_tip(tip, sets)
        values[tip] = np.tile(sets[:, None] >> np.arange(4) & 1, (2, 1, 1))
    pool, children = list(range(taxa)), {}
    for node in range(taxa, 2 * taxa - 1):
        random.shuffle(pool)
        children[node], pool = pool[-2:], [*pool[:-2], node]
    lengths, numbers = random.random(2 * taxa), list(range(2 * taxa))
    for turn in range(25):
        changed = {int(random.integers(2 * taxa - 2))} if turn else set(range(taxa))
        before = lengths.copy(), numbers.copy()
        lengths[min(changed)] = random.random()
        for node, pair in children.items():
            if changed & set(pair):
                changed.add(node)
                numbers[node] ^= 64
                sides = [(numbers[c], model.transitions(lengths[c], model.rates)) for c in pair]
                partition.join(numbers[node], *sides[0], *sides[1])
                left, right = (values[number] @ p.transpose(0, 2, 1) for number, p in sides)
                values[numbers[node]] = left * right
        root = numbers[pool[0]]
        expected = np.log(model.weights @ (values[root] @ model.frequencies)).sum()
        found = partition.log_likelihood(root, model.frequencies, model.weights)
        assert found.total == pytest.approx(expected, abs=1e-7 * taxa * 9)
        if turn and random.random() < 0.6:
            lengths, numbers = before
    assert any("node" in name for name in engine.chain._buffers) is (keep != "none")
    partition.close()
    assert not any("node" in name for name in engine.chain._buffers)


def test_copies_share_the_sites_and_each_pays_the_links_fixed_time():
    engine = TreeEngine(backend="cpu")
    ladder_with_a_changed_top(engine, 40_000, taxa=8)
    one, four = (project(engine.work, fcas=copies, copies=copies) for copies in (1, 4))
    assert (four.fcas, four.copies, four.mhz) == (4, 4, one.mhz)
    assert four.seconds - four.link_seconds == pytest.approx(
        (one.seconds - one.link_seconds) / 4, rel=0.1
    )
    # Of three lists: four programs, and the one total that no copy's work hides.
    assert four.link_seconds == pytest.approx(3 * 5 * 30e-6, rel=0.05)


def test_a_copy_is_planned_for_a_quarter_of_the_device_at_the_same_clock():
    whole, die = (TreeEngine(fcas=2, backend="cpu", per_die=each).chain for each in (False, True))
    assert (whole.dies, die.dies, TreeEngine(backend="cpu", board="kv260").chain.dies) == (4, 4, 1)
    overhead = load_board("alveo-u250").controller.dsp + load_board("alveo-u250").platform.dsp
    own = whole.shares["dsp"] * 12_288 - overhead
    assert die.shares["dsp"] == pytest.approx((4 * own + overhead) / 12_288)
    assert die.mhz == whole.mhz


def test_the_projection_recomputes_where_memory_is_slow(tmp_path):
    engine = TreeEngine(backend="cpu")
    ladder_with_a_changed_top(engine, 20_000, taxa=8)
    board = tmp_path / "slow.toml"
    board.write_text("version=1\nmemory_gb_per_second=1\nlink_gb_per_second=9\nlink_microseconds=1")
    found = project(engine.work, board=board, fcas=16)
    assert found.seconds_by_keep["none"] < found.seconds_by_keep["all"] / 2


def test_the_projection_keeps_no_more_nodes_than_the_boards_memory_holds():
    engine = TreeEngine(backend="cpu")
    ladder_with_a_changed_top(engine, 20_000, taxa=8)
    board = replace(load_board("alveo-u250"), contiguous_mib=1)
    found = project(engine.work, board=board, fcas=2)
    assert found.fits and "all" in found.too_large and found.keep not in found.too_large
    assert not project(engine.work, board=replace(board, contiguous_mib=0.001), fcas=2).fits


@pytest.mark.slow
def test_projections_plan_a_bundled_part_once_and_read_a_devices_file_anew(tmp_path, monkeypatch):
    engine = TreeEngine(backend="cpu")
    ladder_with_a_changed_top(engine, 100, taxa=4)
    path = tmp_path / "mine.toml"
    for luts, fits in (1_000_000, True), (10, False):
        rest = 'version=1\nfamily="series7"\nff=1000000\ndsp=5000\nbram=5000\ndefault_mhz=100'
        path.write_text(f"{rest}\nlut={luts}")
        assert project(engine.work, device=str(path), fcas=1).fits is fits
    first = project(engine.work, fcas=1)
    monkeypatch.delattr("streamhw.phylo.projection.TreeEngine")
    assert project(engine.work, fcas=1) == first
