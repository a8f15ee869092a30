"""Sequential patterns against rusket, from Python lists to a DataFrame."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

import rulemine as rm
from benchmarks.harness import (
    Job,
    Options,
    measure_best_time,
    measure_in_subprocess,
    measure_rulemine,
    print_heading,
    print_ratio_summary,
    print_row,
)
from benchmarks.limits import expect_refusal, print_growth

_REAL_WORKLOADS = {"fifa": 0.1, "bms2": 0.0005, "kosarak": 0.002, "sign": 0.05}
_GENERATED_WORKLOADS = {"generated visits": 0.002}


def make_clickstreams(n_sequences: int, n_pages: int = 2000) -> list[list[int]]:
    """Return random walks of about 12 clicks. Each page has 5 links, and a third of the clicks go to a popular page."""
    rng = np.random.default_rng(0)
    links = rng.integers(0, n_pages, (n_pages, 5))
    draw_popular_pages = partial(rng.zipf, 1.3, n_sequences)
    pages = [draw_popular_pages() % n_pages]
    for _ in range(59):
        linked = links[pages[-1], rng.integers(0, 5, n_sequences)]
        pages.append(np.where(rng.random(n_sequences) < 1 / 3, draw_popular_pages() % n_pages, linked))
    lengths = rng.geometric(1 / 12, n_sequences)
    return [walk[:length].tolist() for walk, length in zip(np.column_stack(pages), lengths, strict=True)]


def make_sentences(n_sequences: int, n_words: int = 20_000) -> list[list[int]]:
    """Return sequences of about 20 independent words, whose frequencies follow Zipf's law."""
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, n_words + 1)
    offsets = np.cumsum(rng.poisson(19, n_sequences) + 1)
    words = rng.choice(n_words, offsets[-1], p=frequencies / frequencies.sum()).tolist()
    return [words[start:stop] for start, stop in pairwise([0, *offsets.tolist()])]


def _load_sequences(name: str, options: Options) -> list[list[int]]:
    if name in _GENERATED_WORKLOADS:
        return make_clickstreams(100_000)
    assert options.data_directory is not None
    return [
        [int(str(item)) for (item,) in steps] for steps in rm.read_sequences(options.data_directory / f"{name}.spmf.gz")
    ]


def _prepare_rulemine(name: str, support: float, options: Options, **settings: object) -> Job:
    mine = partial(rm.mine_sequences, _load_sequences(name, options), support, threads=options.threads, **settings)
    return Job(lambda: mine().to_pandas(), lambda frame: (len(frame), int(frame["count"].sum())))


def _prepare_rusket(name: str, support: float, options: Options) -> Job:
    from rusket import prefixspan

    sequences = _load_sequences(name, options)
    return Job(
        partial(prefixspan, sequences, math.ceil(support * len(sequences))),
        lambda frame: (len(frame), int(frame["support"].sum())),
    )


def _prepare_clicks(n_sequences: int) -> Callable[..., object]:
    return partial(rm.mine_sequences, rm.Sequences.from_lists(make_clickstreams(n_sequences)), 0.005)


def _prepare_long_sequence(event_count: int) -> Callable[..., object]:
    events = np.random.default_rng(0).integers(0, 500, event_count).tolist()
    return partial(rm.mine_sequences, rm.Sequences.from_lists([events]), min_count=1, kind="closed")


def _benchmark_refusals(options: Options) -> None:
    print_heading("Too many sequential patterns", "Call", "Time to refuse (target: at most 10 s)")
    lines = rm.datasets.retail().dropna(subset="CustomerID")
    customers = rm.Sequences.from_long(lines, "CustomerID", "InvoiceDate", "Description", quantity="Quantity")
    jobs = {
        "Closed patterns of customers at count 2": partial(rm.mine_sequences, customers, min_count=2, kind="closed")
    }
    if options.data_directory:
        jobs["fifa at 0.01"] = partial(
            rm.mine_sequences, rm.read_sequences(options.data_directory / "fifa.spmf.gz"), 0.01
        )
    for name, mine in jobs.items():
        if options.only in name:
            run = partial(mine, threads=options.threads, progress=False)
            print_row(name, f"{measure_best_time(partial(expect_refusal, run)):.3g} s")


def _benchmark_against_rusket(options: Options) -> None:
    print_heading(
        "Sequential patterns", "Data", "Support", "Patterns", "rulemine", "rusket", "Ratio", "Closed", "Gaps up to 10"
    )
    ratios = []
    for name, support in ((_REAL_WORKLOADS if options.data_directory else {}) | _GENERATED_WORKLOADS).items():
        if options.only not in name:
            continue
        measurement = measure_rulemine(partial(_prepare_rulemine, name, support, options))
        peer = measure_in_subprocess(partial(_prepare_rusket, name, support, options), options.timeout)
        assert peer.failure or peer.digest == measurement.digest, (measurement.digest, peer.digest)
        ratios.append(peer.seconds / measurement.seconds)
        variants = [
            measure_rulemine(partial(_prepare_rulemine, name, support, options, **settings))
            for settings in ({"kind": "closed"}, {"max_gap": 10})
        ]
        print_row(
            name,
            support,
            f"{measurement.digest[0]:,}",
            measurement,
            peer,
            "" if peer.failure else f"{ratios[-1]:.1f}x",
            *variants,
        )
    print_ratio_summary(ratios)


def run_suite(options: Options) -> None:
    _benchmark_against_rusket(options)
    workloads = {
        "Growth in clickstreams": (100_000, _prepare_clicks),
        "Growth in the events of one sequence, closed": (10_000, _prepare_long_sequence),
    }
    print_growth(workloads, options)
    _benchmark_refusals(options)
