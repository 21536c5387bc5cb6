"""The travelling salesman: check the request, choose the method, and gather the result."""

import itertools
import math
import os
import time
from typing import Any, NamedTuple

import numpy as np

from kacflow.arguments import check_choice, check_count, check_memory
from kacflow.compiler.threads import thread_count
from kacflow.engine.executors import Executor, check_executor, threads_per_job
from kacflow.errors import InputError
from kacflow.laws.streams import Seed, child_seed, seed_sequence
from kacflow.optimize.annealing.anneal import MOST_RESTARTS, anneal, checked_budget
from kacflow.optimize.annealing.restarts import Restarts
from kacflow.optimize.annealing.result import Trace
from kacflow.optimize.annealing.schedules import ScheduleLike, as_schedule
from kacflow.optimize.annealing.walker import Budget
from kacflow.optimize.tours import textbook
from kacflow.optimize.tours.chain import merge, merger_of
from kacflow.optimize.tours.cities import Cities
from kacflow.optimize.tours.files import read_cities
from kacflow.optimize.tours.network import (
    FEWEST_STOPS,
    Network,
    Route,
    Stops,
    find_stops,
    with_finite_costs,
    with_free_city,
)
from kacflow.optimize.tours.result import Tour
from kacflow.optimize.tours.team import COOLING, Team, count_chains, warm_up

MOVES = "lin-kernighan", *textbook.NEIGHBOURHOODS
MOST_TEXTBOOK_CITIES, MOST_CHAINS = 2000, 1024
_BYTES_A_CHAIN = 100  # for each node


class _Found(NamedTuple):
    order: np.ndarray
    lengths: np.ndarray | None = None
    trace: Trace | None = None
    n_steps: int = 0
    stopped: str = "exact"


def tsp(
    cities: Any,
    *,
    seconds: float | None = None,
    n_steps: int | None = None,
    target: float | None = None,
    closed: bool = True,
    start: int | str | None = None,
    end: int | str | None = None,
    move: str = "lin-kernighan",
    schedule: ScheduleLike = None,
    n_starts: int = 1,
    n_chains: int | None = None,
    seed: Seed = None,
    n_threads: int | None = None,
    executor: Executor = None,
    progress: bool | None = None,
) -> Tour:
    """Find a short tour that visits each city once.

    Up to 8 cities, every order is tried. Ctrl-C returns the best tour so far. Without `seconds`,
    a seed gives the same tour on any number of threads and on any executor.

    Parameters
    ----------
    cities : Cities, path or array
        A file for `read_cities`, or rows of two or three Euclidean coordinates.
    seconds : float, optional
        For all restarts together, reading and compiling apart; on an executor, for each.
    n_steps : int, optional
        For each restart. A step of the default move is a kick and the descent after it; with no
        budget there are 50 for each city, from 5,000 up to 500,000.
    target : float, optional
        Stop at a length of at most this.
    closed : bool
        Whether the tour returns to its start.
    start, end : int or str, optional
        A city's number or name. An `end` makes the tour open.
    move : "lin-kernighan", "swap", "reverse", "lazy-swap" or "shuffle"
    schedule : optional
        As in `anneal`. For the default move, temperatures are in units of the cities' spacing.
    n_starts : int
        Independent runs. With the default move, their best parts are merged.
    n_chains : int, optional
        Of the default move, which work together in one restart: 4 under a step budget, and
        otherwise one for each thread; up to 8 if the budget is ample.
    seed : int, SeedSequence or Generator, optional
    n_threads : int, optional
        All cores by default.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Runs the restarts.
    progress : bool, optional
        By default a bar shows on a terminal or in a notebook.
    """
    budget, root = checked_budget(n_steps, seconds, target), seed_sequence(seed)
    chosen = as_schedule(schedule)
    n_starts = check_count("n_starts", n_starts, most=MOST_RESTARTS)
    check_executor(executor)
    thread_count(n_threads)
    check_choice("move", move, MOVES)
    if n_chains is not None:
        n_chains = check_count("n_chains", n_chains, most=MOST_CHAINS)
        if move != MOVES[0]:
            raise InputError(f"n_chains is for the move {MOVES[0]}. Use n_starts with {move}.")
    route = _route(cities, closed, start, end)
    is_textbook = move != MOVES[0] and len(route.cities) >= textbook.WINDOW
    if not is_textbook and len(route.cities) >= FEWEST_STOPS:
        warm_up()
    began = time.perf_counter()
    running: Any = {"n_threads": n_threads, "executor": executor, "progress": progress}
    if is_textbook:
        found = _by_textbook(
            route, move, budget, schedule=chosen, n_starts=n_starts, seed=root, **running
        )
    elif len((stops := find_stops(route)).rows) < FEWEST_STOPS:
        found = _Found(_by_trying_all(route, stops))
    else:
        if budget.n_steps is None and budget.seconds is None:
            usual = min(max(50 * len(stops.rows), 5000), 500_000)
            budget = budget._replace(n_steps=(chosen and chosen.n_steps) or usual)
        n_inside = threads_per_job(n_starts, n_threads, executor)
        restarts = Restarts(n_starts, 1 if n_inside > 1 else thread_count(n_threads), executor)
        each = budget._replace(seconds=restarts.seconds_each(budget.seconds, began))
        n_chains = n_chains or count_chains(each, len(stops.rows), n_inside)
        n_bytes = _BYTES_A_CHAIN * len(stops.rows) * n_chains * min(restarts.n_at_once, n_starts)
        check_memory(n_bytes, f"{n_chains:,} chains")

        def begin(number: int, report: Any) -> Team:
            seeds = [child_seed(root, number, chain) for chain in range(n_chains)]
            return Team(route, stops, chosen or COOLING, each, seeds, n_inside, report)

        found = _merged(route, stops, *restarts.run(begin, "Touring", progress))
    return _finished(route, found, time.perf_counter() - began)


def _route(cities: Any, closed: Any, start: Any, end: Any) -> Route:
    if isinstance(cities, str | os.PathLike):
        cities = read_cities(cities)
    elif hasattr(cities, "columns"):
        raise InputError(
            "A data frame's columns may be anything. Choose them and the metric, as in "
            'kac.Cities.from_points(frame[["lat", "lon"]], "great-circle", names=frame["name"]).'
        )
    elif not isinstance(cities, Cities):
        cities = Cities.from_points(cities)
    first, last = (None if city is None else cities.row_of(city) for city in (start, end))
    if first is not None and first == last:  # which is a closed tour
        return Route(cities, True, first)
    return Route(cities, bool(closed) and last is None, first, last)


def _by_trying_all(route: Route, stops: Stops) -> np.ndarray:
    rows = stops.rows
    orders = np.array(list(itertools.permutations(range(len(rows)))))
    for place, row in (0, rows[0] if route.closed else route.start), (-1, route.end):
        orders = orders if row is None else orders[orders[:, place] == stops.of_city[row]]
    legs = route.cities.distances(rows[:, None], rows)[orders, np.roll(orders, -1, axis=1)]
    return stops.cities_along(orders[legs[:, : None if route.closed else -1].sum(axis=1).argmin()])


def _by_textbook(route: Route, move: str, budget: Budget, **options: Any) -> _Found:
    cities, rows = route.cities, np.arange(len(route.cities))
    if len(rows) > MOST_TEXTBOOK_CITIES:
        raise InputError(
            f"The move {move} takes at most {MOST_TEXTBOOK_CITIES:,} cities, not {len(rows):,}. "
            "The default move has no such limit."
        )
    if not route.closed:  # the first tour then has the right ends
        rows = np.argsort((rows == route.end).astype(int) - (rows == route.start), kind="stable")
    matrix = np.array([cities.distances(row, rows) for row in rows])
    matrix = with_finite_costs(matrix) if route.closed else _closed_by_a_free_city(route, matrix)
    more = {"is_symmetric": np.array_equal(matrix, matrix.T)} if move == "reverse" else {}
    run = anneal(
        textbook.NEIGHBOURHOODS[move](n=len(matrix), distances=matrix.ravel(), **more),
        n_steps=budget.n_steps,
        seconds=budget.seconds,
        target=budget.target if budget.target > -math.inf else None,
        **options,
    )
    order = run.state if route.closed else np.roll(run.state, -run.state.argmax())[1:]
    return _Found(rows[order], run.energies, run.trace, run.n_steps, run.stopped)


def _closed_by_a_free_city(route: Route, matrix: np.ndarray) -> np.ndarray:
    """Symmetric distances stay so, or a reversal could not pass over the tour's ends."""
    first, last = None if route.start is None else 0, None if route.end is None else len(matrix) - 1
    route = route._replace(start=first, end=last)
    if not route.cities.is_symmetric:
        return with_finite_costs(with_free_city(route, matrix))
    wider = np.pad(with_finite_costs(matrix), (0, 1))
    if ends := [row for row in (route.start, route.end) if row is not None]:
        toll = len(wider) * np.ptp(wider) + 1e-300
        wider[-1, :-1], wider[-1, ends] = toll, toll * (len(ends) - 2)  # right ends pay 0 in all
        wider[:, -1] = wider[-1]
    return wider


def _merged(route: Route, stops: Stops, outcomes: list[Any], was_interrupted: bool) -> _Found:
    lengths = np.array([outcome.length for outcome in outcomes])
    best = outcomes[lengths.argmin()]
    order = best.order
    if len(outcomes) > 1:
        network, nodes = Network(route, stops), best.nodes.copy()
        merger = merger_of(network.costs)
        for outcome in outcomes:
            merge(merger, nodes, outcome.nodes)
        order = network.cities_along(nodes)
    stopped = "interrupt" if was_interrupted else best.stopped
    return _Found(order, lengths, Trace.of(best.records), best.n_steps, stopped)


def _finished(route: Route, found: _Found, seconds: float) -> Tour:
    order = route.arranged(found.order)
    length = route.cities.length(order, route.closed)
    misses_an_end = route.start not in (None, order[0]) or route.end not in (None, order[-1])
    if length == math.inf or misses_an_end:
        there_is = "There is no tour" if found.stopped == "exact" else "No tour was found"
        raise InputError(f"{there_is} that has the ends asked for and avoids infinite distances.")
    trace = found.trace or Trace.of(np.array([0, math.nan, length, length, 0]))
    lengths = np.array([length]) if found.lengths is None else found.lengths
    return Tour(
        length,
        order,
        route.cities,
        route.closed,
        lengths,
        trace,
        found.n_steps,
        found.stopped,
        seconds,
    )
