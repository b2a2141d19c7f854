"""How often the 95% intervals of `stats` hold the truth, and how wide they are. The target is 93% in every cell.

    python benchmarks/intervals.py [accuracy] [paired] [regression] [calibrated] [crowd] [crowd_lead] [difficulty]

Each cluster draws its own rates around the truth, with a given correlation between its items. Accuracies above a half
mirror those below, so they are not drawn again. For a crowd, each draw has new people as well as new items.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from mapreason import InputError, evaluation, mapqa, stats
from mapreason.stats.limits import Clusters, lead_high, wilson_high

SIZES = {
    "5 of 20": [20] * 5,
    "8 of 3": [3] * 8,
    "10 of 24": [24] * 10,
    "30 of 8": [8] * 30,
    "100 of 3 or 4": [3, 4] * 50,
    "5, from 100 to 2": [100, 10, 5, 3, 2],
    "6, from 60 to 2": [60, 30, 15, 8, 4, 2],
    "10, from 120 to 2": [120, 60, 20, 10, 10, 5, 5, 5, 3, 2],
    "2 of 100, 18 of 3": [100] * 2 + [3] * 18,
    "40, from 60 to 1": [60 // rank for rank in range(1, 41)],
    "120, from 60 to 2": [round(60 / rank**0.7) for rank in range(1, 121)],
}
ACCURACIES = (0.01, 0.05, 0.1, 0.2, 0.35, 0.5)
CORRELATIONS = (0, 0.05, 0.2, 0.5)
# The shares of items that only the first run gets right, and only the second.
WON_AND_LOST = ((0.01, 0.01), (0.15, 0.01), (0.1, 0.1), (0.3, 0.1), (0.3, 0.3), (0.8, 0.02))
MEASURED = 100  # How many draws of a cell give an accuracy's width.
UNCLUSTERED = {"20 items": [1] * 20, "200 items": [1] * 200}

# How many items each person answers, the number of items, and how many of those share a junction.
CROWDS = {
    "5 people, all of 100 items": ([100] * 5, 100, 1),
    "10 people, all of 300": ([300] * 10, 300, 1),
    "12 people, 50 of 200 each": ([50] * 12, 200, 1),
    "40 people, 10 of 100 each": ([10] * 40, 100, 1),
    "40 people, 15 of 120 at 30 junctions": ([15] * 40, 120, 4),
    "100 people, 10 of 1,000 each": ([10] * 100, 1000, 1),
    "20 people, from 150 of 200 to 7": ([150 // rank for rank in range(1, 21)], 200, 1),
}
# The standard deviation of people's skill in log odds, and the share of them who only guess among three options.
PEOPLE = {"alike": (0, 0), "unlike": (1, 0), "a fifth guess": (0.5, 0.2)}
LEVELS = (0.5, 2)  # The log odds that an average person gets an average item right.


def draw(random, sizes, shares, correlation, draws):
    """Counts by draw, cluster and outcome. The last outcome has whatever `shares` leave."""
    shares = np.array([*shares, 1 - sum(shares)])
    shape = (draws, len(sizes))
    rates = random.dirichlet(shares * (1 / correlation - 1), shape) if correlation else shares
    return random.multinomial(np.broadcast_to(sizes, shape), rates).astype(float)


def held(low, high, truth):
    return {"coverage": np.mean((low <= truth) & (truth <= high)), "width": np.mean(high - low)}


def accuracy(random, draws, patterns=SIZES, accuracies=ACCURACIES, correlations=CORRELATIONS):
    """`needed` is the width of the middle 95% of the scores: what an interval that knew the correlation would have."""
    for (name, sizes), truth, correlation in product(patterns.items(), accuracies, correlations):
        hits, misses = np.moveaxis(draw(random, sizes, [truth], correlation, draws), -1, 0)
        clusters, n = Clusters(np.array(sizes, float)), sum(sizes)
        score = hits.sum(axis=1) / n
        low, high = 1 - clusters.high(misses), clusters.high(hits)
        may_fall = np.mean((high - low)[:MEASURED])
        # The last step is the costly one. It only widens, so it cannot change a draw that already holds the truth.
        redo = (np.arange(draws) < MEASURED) | (truth < low) | (high < truth)
        low[redo], high[redo] = 1 - clusters.rising_high(misses[redo]), clusters.rising_high(hits[redo])
        yield {"sizes": name, "truth": truth, "correlation": correlation} | {
            "coverage": held(low, high, truth)["coverage"],
            "width": np.mean((high - low)[:MEASURED]),
            "width_if_limits_may_fall": may_fall,
            "needed": np.ptp(np.quantile(score, [0.025, 0.975])),
            "unclustered": held(1 - wilson_high(1 - score, n), wilson_high(score, n), truth)["coverage"],
        }


def paired(random, draws, patterns=SIZES | UNCLUSTERED, shares=WON_AND_LOST, correlations=CORRELATIONS):
    for (name, sizes), (wins, losses), correlation in product(patterns.items(), shares, correlations):
        if correlation and max(sizes) == 1:
            continue
        won, lost, _ = np.moveaxis(draw(random, sizes, [wins, losses], correlation, draws), -1, 0)
        sizes = np.array(sizes, float)
        yield {"sizes": name, "won": wins, "lost": losses, "correlation": correlation} | {
            **held(-lead_high(lost, won, sizes), lead_high(won, lost, sizes), wins - losses),
            "needed": np.ptp(np.quantile((won - lost).sum(axis=1) / sizes.sum(), [0.025, 0.975])),
        }


def regression(random, draws, patterns=("5 of 20", "30 of 8", "10, from 120 to 2", "40, from 60 to 1")):
    """A mean, and a logistic slope, of which each cluster has its own. Both are 0 on average."""
    import statsmodels.api as sm

    for name, term, spread in product(patterns, ("mean", "slope"), (0, 0.5)):
        clusters, ends = np.repeat(range(len(SIZES[name])), SIZES[name]), []
        for _ in range(draws // 4):
            level, slope = random.normal(0, spread, (2, len(SIZES[name])))[:, clusters]
            x = random.normal(size=len(clusters))
            if term == "mean":
                model = sm.OLS(level + x, np.ones(len(x)))
            else:
                right = random.logistic(size=len(x)) < level + slope * x
                model = sm.GLM(right, sm.add_constant(x), sm.families.Binomial())
            ends.append(stats.coefficients(model.fit(), clusters).iloc[-1][["low", "high"]].to_numpy(float))
        yield {"sizes": name, "term": term, "spread": spread} | held(*np.transpose(ends), 0)


def calibrated(random, draws, patterns=("10 of 24", "10, from 120 to 2", "40, from 60 to 1")):
    """A judge that passes 10% of wrong answers and 90% of right ones, fitted on another run over the same maps."""
    for name, truth in product(patterns, (0.2, 0.5)):
        clusters, ends = np.repeat(range(len(SIZES[name])), SIZES[name]), []
        for _ in range(draws // 4):
            rates = [random.beta(4 * mean, 4 * (1 - mean), len(SIZES[name]))[clusters] for mean in (truth, 0.1, 0.9)]
            right = random.random((2, len(clusters))) < rates[0]
            passed = random.random(right.shape) < np.where(right, rates[2], rates[1])
            try:
                ends.append(mapqa.calibrate(passed[0], right[0], clusters).accuracy(passed[1], clusters)[1:])
            except InputError:  # Such a fit is refused, and shows no interval.
                continue
        yield {"sizes": name, "truth": truth} | held(*np.transpose(ends), truth)


def chance_of_right(log_odds, guesses):
    return np.where(guesses, 1 / 3, expit(log_odds))


def crowd_truth(people, level):
    """The accuracy of all such people on all such items, whose ease has a standard deviation of 1."""
    (spread, guessers), (points, weights) = PEOPLE[people], np.polynomial.hermite_e.hermegauss(40)
    return guessers / 3 + (1 - guessers) * np.average(expit(level + np.hypot(spread, 1) * points), weights=weights)


def draw_crowd(random, design, people, level):
    """A crowd's scores, with the items dealt evenly, and each item's true difficulty for these people."""
    (loads, size, per_junction), (spread, guessers) = design, PEOPLE[people]
    junctions = np.arange(size) // per_junction
    ease = level + (random.normal(size=size) + random.normal(size=size)[junctions]) / np.sqrt(2)
    skill, guesses = random.normal(0, spread, len(loads)), random.random(len(loads)) < guessers
    given, items = np.zeros(size), []
    for load in loads:
        items.append(np.argsort(given + random.random(size))[:load])
        given[items[-1]] += 1
    person, item = np.repeat(range(len(loads)), loads), np.concatenate(items)
    correct = random.random(len(item)) < chance_of_right(skill[person] + ease[item], guesses[person])
    answers = pd.DataFrame({"person": person, "id": item, "cluster": junctions[item], "correct": correct, "chance": 0})
    return evaluation.pool_people(answers, "Crowd"), 1 - chance_of_right(ease[:, None] + skill, guesses).mean(axis=1)


def crowd(random, draws, designs=CROWDS, kinds=PEOPLE, levels=LEVELS):
    """`items_only` is the coverage, in the first draws, of the interval that takes the people as given."""
    for (name, design), people, level in product(designs.items(), kinds, levels):
        drawn = [draw_crowd(random, design, people, level)[0].assign(run=run) for run in range(draws // 5)]
        answers, truth = pd.concat(drawn), crowd_truth(people, level)
        ours = stats.accuracy_table(answers, ["run"])
        plain = stats.accuracy_table(answers[answers.run < MEASURED].assign(is_crowd=False), ["run"])
        yield {"sizes": name, "people": people, "truth": truth} | {
            **held(ours.low, ours.high, truth),
            "needed": np.ptp(ours.accuracy.quantile([0.025, 0.975])),
            "items_only": held(plain.low, plain.high, truth)["coverage"],
        }


def crowd_lead(random, draws, designs=CROWDS, kinds=("unlike", "a fifth guess"), level=1):
    """A model that is as good as such people are on average. `false_leads` is how often p is under 0.05."""
    for (name, design), people in product(designs.items(), kinds):
        rows = []
        for _ in range(draws // 5):
            answers, _ = draw_crowd(random, design, people, level)
            model = answers.drop_duplicates("id")[["id", "cluster"]]
            model["correct"] = random.random(len(model)) < crowd_truth(people, level)
            rows.append(stats.compare_runs(answers, model))
        found = pd.DataFrame(rows)
        yield (
            {"sizes": name, "people": people}
            | held(found.low, found.high, 0)
            | {"false_leads": (found.p < 0.05).mean()}
        )


def difficulty(random, draws, designs=CROWDS, kinds=PEOPLE, level=1):
    """Coverage is over items, and `hardest` over their truly hardest tenth. Errors are root mean squares."""
    for (name, design), people in product(designs.items(), kinds):
        tables = []
        for _ in range(max(draws // 200, 1)):
            answers, truth = draw_crowd(random, design, people, level)
            table = stats.item_difficulty(answers)
            tables.append(table.assign(truth=truth[table.index]))
        items = pd.concat(tables, ignore_index=True)
        hardest = items[items.truth > items.truth.quantile(0.9)]
        yield {"sizes": name, "people": people} | {
            **held(items.low, items.high, items.truth),
            "hardest": held(hardest.low, hardest.high, hardest.truth)["coverage"],
            "error": np.sqrt(np.mean((items.difficulty - items.truth) ** 2)),
            "error_of_share_wrong": np.sqrt(np.mean((items.wrong / items.answers - items.truth) ** 2)),
        }


def summary(cells):
    """For each pattern of sizes: the lowest and mean coverage, and the mean of everything else."""
    groups = cells.groupby("sizes", sort=False)
    table = groups[list(cells.loc[:, "coverage":])].mean()
    table.insert(0, "lowest", groups["coverage"].min())
    return table


if __name__ == "__main__":
    parts = {each.__name__: each for each in (accuracy, paired, regression, calibrated, crowd, crowd_lead, difficulty)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--correlations", type=float, nargs="+", help="for accuracy and paired, each under 1")
    parser.add_argument("--csv", type=Path, help="a folder for every cell's figures")
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        changes = {}
        if arguments.correlations and part in ("accuracy", "paired"):
            changes["correlations"] = arguments.correlations
        cells = pd.DataFrame(parts[part](np.random.default_rng(arguments.seed), arguments.draws, **changes))
        print(f"\n{part}: {(cells.coverage < 0.93).sum()} of {len(cells)} cells are under 93%")
        print(summary(cells).round(3).to_string(), cells.nsmallest(3, "coverage").round(3).to_string(), sep="\n")
        if arguments.csv:
            cells.to_csv(arguments.csv / f"{part}.csv", index=False)
