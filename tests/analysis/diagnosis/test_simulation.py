"""Short, seeded runs of the diagnosis's simulations. docs/diagnosis.md has the long runs."""

import numpy as np
import pytest

from simulations.diagnosis import development, fitted, peers
from simulations.diagnosis.trials import run_trials


def find_scenario(name):
    return next(scenario for scenario in development.SCENARIOS if scenario.name == name)


def test_ideal_models_rarely_get_an_error():
    ideal_scenarios = [scenario for scenario in development.SCENARIOS if scenario.is_ideal]
    assert np.mean([run_trials(scenario, 500, 6)["error"] for scenario in ideal_scenarios]) <= 0.05


@pytest.mark.parametrize("name", ["regression, a zeroed feature", "multiclass, a biased group"])
def test_a_fault_of_five_percent_is_first_with_its_cause_and_gain(name):
    outcomes = run_trials(find_scenario(name), 5000, 6, [peers.find_by_tree])
    assert all(outcomes["column"]) and all(outcomes["cause"]) and sum(outcomes["gain"]) >= 4
    assert len(outcomes["find_by_tree"]) == 6


@pytest.mark.parametrize(("name", "kind"), [("make_friedman1", "linear"), ("make_moons", "linear")])
def test_following_the_first_finding_of_a_fitted_model_lowers_its_loss(name, kind):
    assert fitted.run_trial(name, kind, seed=0) is True
