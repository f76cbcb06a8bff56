"""Scenarios written after the diagnosis method was fixed, without reading it or the development scenarios.

Do not tune the method to them. For a feature broken in one group, the feature and the group's column are both right.
"""

from functools import partial

import numpy as np
import polars as pl
from scipy import stats
from scipy.special import expit, ndtr, softmax

from simulations.diagnosis.scenario import Sample, Scenario, define_fault

START_DATE = np.datetime64("2025-02-03")


def draw_category(rng, size, names, shares=None):
    return rng.choice(names.split(), size, p=shares)


def draw_correlated(rng, size, column_count, correlation):
    """Return `column_count` standard normal columns with the same `correlation` between each pair."""
    shared = rng.normal(size=size)
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=(column_count, size))


def draw_units(rng, size, mean_row_count, prefix):
    """Return each row's unit name and its unit's standard normal effect, which a model of new units cannot know."""
    unit_count = size // mean_row_count
    activity = rng.gamma(4, size=unit_count)
    index = rng.choice(unit_count, size, p=activity / activity.sum())
    return np.char.add(prefix, index.astype(str)), rng.normal(size=unit_count)[index]


def draw_classes(rng, probabilities):
    return np.argmax(np.log(probabilities) + rng.gumbel(size=probabilities.shape), axis=1)


def set_nulls(values, is_null):
    return pl.Series(np.where(is_null, np.nan, values), nan_to_null=True)


def compute_log_losses(truth, score):
    return -np.log(np.where(truth == 1, score, 1 - score))


def create_binary_sample(columns, truth, score, **options):
    truth = truth.astype(int)
    return Sample(columns, {"truth": truth, "score": score, **options}, compute_log_losses(truth, score))


def create_regression_sample(columns, truth, prediction, **options):
    roles = {"truth": truth, "prediction": prediction, "task": "regression"}
    return Sample(columns, roles | options, (truth - prediction) ** 2)


def draw_card_payments(rng, size, strength):
    """1% are positive. `strength` is the share of rows from a gateway that sends no `velocity_score`."""
    velocity, log_amount, log_distance = draw_correlated(rng, size, 3, 0.25)
    is_present = rng.random(size) < 0.45
    is_broken = rng.random(size) < strength
    base = -6.45 + 0.45 * log_amount + np.where(is_present, -0.5, 0.3 + 0.4 * log_distance)
    truth = rng.random(size) < expit(base + 1.7 * velocity)
    columns = {
        "velocity_score": set_nulls((40 + 12 * velocity).round(2), is_broken),
        "amount_eur": np.exp(3.4 + log_amount).round(2),
        "shipping_distance_km": set_nulls(np.exp(4 + log_distance).round(1), is_present),
        "card_present": is_present,
        "gateway": np.where(is_broken, "paylink", draw_category(rng, size, "acquira northpay swiftcard")),
        "card_network": draw_category(rng, size, "visa mastercard amex", [0.55, 0.38, 0.07]),
        "terminal_age_months": rng.integers(0, 96, size),
    }
    return create_binary_sample(columns, truth, expit(base + 1.7 * np.where(is_broken, 0, velocity)))


def draw_hospital_stays(rng, size, strength):
    """Patients are declared units. The model under-predicts for one ward by `strength` probits."""
    patient, effect = draw_units(rng, size, 4, "P")
    age, comorbidity, creatinine = draw_correlated(rng, size, 3, 0.5)
    ward = draw_category(
        rng, size, "general cardiology surgery oncology renal neurology", [0.3, 0.2, 0.2, 0.12, 0.1, 0.08]
    )
    admission_count = rng.poisson(1.8, size) * (rng.random(size) < 0.35)
    linear = -1.2 + 0.3 * age + 0.5 * comorbidity + 0.2 * admission_count + 0.7 * (ward == "oncology")
    truth = linear + 0.75 * effect + rng.normal(size=size) > 0
    columns = {
        "age_years": (64 + 11 * age).round(1),
        "comorbidity_index": (5 + 1.2 * comorbidity).round(2),
        "creatinine": set_nulls(np.exp(0.3 * creatinine).round(2), rng.random(size) < 0.3),
        "prior_admissions": admission_count,
        "ward": ward,
        "insurer": draw_category(rng, size, "public private none", [0.6, 0.35, 0.05]),
    }
    score = ndtr(linear / np.hypot(1, 0.75) - strength * (ward == "oncology"))
    return create_binary_sample(columns, truth, score, unit=patient)


def draw_turnout_survey(rng, size, strength):
    """Weights depend on the features. The model's logits are 1 + `strength` times too large."""
    age, income, education, interest = draw_correlated(rng, size, 4, 0.6)
    settlement = draw_category(rng, size, "city suburb town rural", [0.4, 0.3, 0.2, 0.1])
    logit = 0.4 + 0.6 * age + 0.7 * interest + 0.3 * education - 0.2 * age**2 - 0.4 * (settlement == "rural")
    weight = np.exp(-0.3 * interest + 0.6 * (settlement == "rural") + rng.normal(0, 0.5, size))
    columns = {
        "respondent_age": (18 + 70 * ndtr(age)).round(1),
        "household_income": np.exp(10.6 + 0.6 * income).round(-2),
        "education_years": (13 + 2.5 * education).round(1),
        "political_interest": (50 + 12 * interest).round(1),
        "settlement": settlement,
        "interview_mode": draw_category(rng, size, "web phone in_person"),
    }
    return create_binary_sample(columns, rng.random(size) < expit(logit), expit((1 + strength) * logit), weight=weight)


def draw_invoices(rng, size, strength, fault=None):
    """Customers are undeclared units. The fault is a `drift` in the last 100 days, or `label_noise` in one ledger."""
    customer, effect = draw_units(rng, size, 8, "C-")
    log_amount, utilization = draw_correlated(rng, size, 2, 0.4)
    day = np.sort(rng.integers(0, 365, size))
    terms = rng.choice([14, 30, 60], size, p=[0.2, 0.6, 0.2])
    ledger = draw_category(rng, size, "sap oracle netsuite manual", [0.4, 0.25, 0.2, 0.15])
    linear = -0.7 + 0.4 * log_amount + 0.9 * utilization - 0.012 * (terms - 30)
    truth = linear + 0.6 * effect + rng.normal(size=size) > 0
    shift = strength * (day >= 265) if fault == "drift" else 0
    if fault == "label_noise":
        truth ^= (ledger == "manual") & (rng.random(size) < strength)
    columns = {
        "customer_ref": customer,
        "issued_on": START_DATE + day,
        "invoice_total": np.exp(7 + 1.1 * log_amount).round(2),
        "credit_utilization": ndtr(utilization).round(4),
        "payment_terms_days": terms,
        "ledger": ledger,
        "currency": draw_category(rng, size, "EUR USD GBP CHF", [0.6, 0.25, 0.12, 0.03]),
    }
    return create_binary_sample(columns, truth, ndtr(linear / np.hypot(1, 0.6) - shift))


def draw_support_tickets(rng, size, strength, fault=None):
    """Five classes. `billing_similarity` is `constant` for a share of rows, or `error_similarity` is `unused`."""
    billing, error, length = draw_correlated(rng, size, 3, 0.2)
    plan = draw_category(rng, size, "free team enterprise", [0.55, 0.35, 0.1])
    is_broken = rng.random(size) < (strength if fault == "constant" else 0)

    def compute_probabilities(billing, error):
        logits = [0.8 + 0 * length, 1.6 * billing, 1.3 * error + 0.4 * length, -0.8 - 0.7 * length]
        return softmax(np.column_stack([*logits, -2.5 + 1.5 * (plan == "enterprise")]), axis=1)

    truth = draw_classes(rng, compute_probabilities(billing, error))
    observed = np.where(is_broken, -1.0, billing)
    score = compute_probabilities(observed, error * (1 - strength if fault == "unused" else 1))
    columns = {
        "billing_similarity": (0.1 + 0.1 * observed).round(4),
        "error_similarity": (0.2 + 0.1 * error).round(4),
        "body_length": np.exp(6 + 0.7 * length).astype(int),
        "plan": plan,
        "intake": np.where(is_broken, "voice", draw_category(rng, size, "email chat form")),
        "attachment_count": rng.poisson(2, size) * (rng.random(size) < 0.2),
        "browser": draw_category(rng, size, "chrome safari firefox edge", [0.6, 0.2, 0.1, 0.1]),
    }
    return Sample(columns, {"truth": truth, "score": score}, -np.log(score[np.arange(size), truth]))


def draw_land_cover(rng, size, _strength):
    """The model outputs only the most probable class, and clouds make some rows harder."""
    vegetation, moisture, brightness = draw_correlated(rng, size, 3, 0.3)
    cloud_cover = rng.beta(2, 3, size) * (rng.random(size) < 0.4)
    logits = np.column_stack([2.5 * vegetation, 1 + 0 * moisture, 2.5 * moisture - 2, 2 * brightness - vegetation - 1])
    probabilities = softmax(logits * (1.5 - 1.2 * cloud_cover[:, None]), axis=1)
    names = np.array(["forest", "cropland", "wetland", "urban"])
    truth, prediction = names[draw_classes(rng, probabilities)], names[probabilities.argmax(axis=1)]
    columns = {
        "ndvi": np.tanh(0.4 + 0.3 * vegetation).round(4),
        "ndwi": np.tanh(0.3 * moisture).round(4),
        "albedo": expit(-1.4 + 0.4 * brightness).round(4),
        "cloud_cover": cloud_cover.round(3),
        "satellite": draw_category(rng, size, "2A 2B 2C"),
    }
    return Sample(columns, {"truth": truth, "prediction": prediction}, (truth != prediction).astype(float))


def draw_radiographs(rng, size, strength):
    """Four labels, one of them rare. The logits of two are `strength` too high for one scanner."""
    opacity, heart_ratio, age = draw_correlated(rng, size, 3, 0.35)
    scanner = draw_category(rng, size, "fixed_a fixed_b fixed_c portable", [0.35, 0.25, 0.2, 0.2])
    logits = np.column_stack(
        [-1 + 1.5 * opacity, -1.6 + 1.8 * heart_ratio, -1.2 + 0.8 * opacity + 0.6 * age, -3.6 + 0.8 * age]
    )
    truth = (rng.random(logits.shape) < expit(logits)).astype(int)
    score = expit(logits + strength * np.outer(scanner == "portable", [1, 1, 0, 0]))
    columns = {
        "lung_opacity": expit(opacity).round(4),
        "cardiothoracic_ratio": (0.47 + 0.05 * heart_ratio).round(4),
        "patient_age": (58 + 12 * age).round(1),
        "scanner": scanner,
        "shift": draw_category(rng, size, "morning evening night", [0.5, 0.35, 0.15]),
        "exposure_mas": rng.gamma(6, 0.5, size).round(2),
    }
    options = {"truth": truth, "score": score, "task": "multilabel"}
    return Sample(columns, options, compute_log_losses(truth, score).mean(axis=1))


def draw_health_costs(rng, size, strength):
    """Costs are zero-inflated, skewed and weighted. The model ignores the share `strength` of the effect of `bmi`."""
    age, bmi, pressure = draw_correlated(rng, size, 3, 0.45)
    is_smoker = rng.random(size) < 0.18
    base = 7.5 + 0.25 * age + 0.4 * is_smoker
    truth = rng.gamma(2 * rng.poisson(2.5, size)) * np.exp(base + 0.35 * bmi) / 5
    # The ignored part is replaced by its expectation given age, as in a model fitted without it.
    ignored = 0.35 * strength
    prediction = np.exp(base + (0.35 - ignored) * bmi + ignored * 0.45 * age + ignored**2 * (1 - 0.45**2) / 2)
    columns = {
        "member_age": (46 + 9 * age).round(1),
        "bmi": np.exp(3.27 + 0.15 * bmi).round(2),
        "systolic_pressure": (126 + 14 * pressure).round(),
        "smoker": is_smoker,
        "cigarettes_per_day": set_nulls(rng.integers(1, 30, size), ~is_smoker),
        "sales_channel": draw_category(rng, size, "broker direct employer"),
    }
    return create_regression_sample(columns, truth, prediction, weight=rng.uniform(0.1, 1, size))


def draw_pharmacy_sales(rng, size, strength):
    """Counts are overdispersed and seasonal. From day 380, demand is 1 + `strength` times the prediction."""
    day = rng.integers(0, 540, size)
    category = rng.choice(4, size, p=[0.4, 0.3, 0.2, 0.1])
    discount = rng.choice([0, 0.1, 0.25], size, p=[0.8, 0.12, 0.08])
    log_footfall, log_area = draw_correlated(rng, size, 2, 0.8)
    mean = np.array([4, 1.5, 7, 0.4])[category] * np.exp(0.35 * log_footfall + 2 * discount + 0.2 * np.cos(day / 58.1))
    # The truth does not depend on `strength`: larger counts would raise the ideal model's loss too.
    prediction = mean / (1 + strength * (day >= 380))
    columns = {
        "sale_date": START_DATE + day,
        "category": np.array(["analgesic", "allergy", "vitamin", "orthopedic"])[category],
        "discount": discount,
        "footfall": np.exp(6.5 + 0.5 * log_footfall).astype(int),
        "floor_area_m2": np.exp(4.8 + 0.3 * log_area).round(),
        "wholesaler": draw_category(rng, size, "alliance phoenix noweda"),
    }
    return create_regression_sample(columns, rng.poisson(mean * rng.gamma(6, 1 / 6, size)), prediction)


def draw_used_cars(rng, size, _strength):
    """The model predicts the median of a log-normal price, whose spread grows with the car's age."""
    age, log_mileage = draw_correlated(rng, size, 2, 0.8)
    years = (15 * ndtr(age)).round(1)
    fuel = draw_category(rng, size, "petrol diesel hybrid electric", [0.5, 0.25, 0.15, 0.1])
    median = np.exp(10.2 - 0.09 * years - 0.15 * log_mileage + 0.25 * (fuel == "electric"))
    truth = median * np.exp((0.25 + 0.02 * years) * rng.normal(size=size))
    columns = {
        "vehicle_age": years,
        "mileage_km": np.exp(11 + 0.6 * log_mileage).round(),
        "fuel": fuel,
        "engine_litres": set_nulls(rng.choice([1.0, 1.4, 1.6, 2.0], size), fuel == "electric"),
        "colour": draw_category(rng, size, "black white grey blue red green silver"),
    }
    return Sample(columns, {"truth": truth, "prediction": median}, np.abs(truth - median))


def draw_meter_readings(rng, size, strength, fault=None):
    """Buildings are undeclared units, and the noise is t(5) with unequal spread.

    For the share `strength` of rows, `airflow` is `rescaled` from m³/h to cubic feet a minute, or `occupancy` is
    `shuffled`.
    """
    building, effect = draw_units(rng, size, 6, "B")
    occupancy_score, airflow_score, humidity = draw_correlated(rng, size, 3, 0.3)
    occupancy, airflow = np.exp(4 + 0.4 * occupancy_score), np.exp(7 + 0.25 * airflow_score)
    temperature = rng.normal(12, 8, size)
    is_broken = rng.random(size) < strength

    def compute_mean(occupancy, airflow):
        return 60 + 0.8 * occupancy + 0.06 * airflow + 3 * np.maximum(15 - temperature, 0)

    mean = compute_mean(occupancy, airflow)
    truth = mean + 14 * effect + 0.13 * mean * rng.standard_t(5, size)
    if fault == "rescaled":
        airflow = np.where(is_broken, 0.5886 * airflow, airflow)
    if fault == "shuffled":
        occupancy = np.where(is_broken, rng.permutation(occupancy), occupancy)
    columns = {
        "building_code": building,
        "occupancy": occupancy.round(1),
        "airflow": airflow.round(1),
        "outdoor_temperature": temperature.round(1),
        "humidity": (100 * expit(0.6 * humidity)).round(),
        "controller": np.where(is_broken, "trane", draw_category(rng, size, "siemens abb schneider")),
        "tariff": draw_category(rng, size, "flat peak dynamic", [0.6, 0.3, 0.1]),
    }
    return create_regression_sample(columns, truth, compute_mean(occupancy, airflow))


def draw_parcel_times(rng, size, strength):
    """The model predicts the 0.9 quantile of a gamma delay. It is too low by the share `strength` for one carrier."""
    log_distance, log_mass = draw_correlated(rng, size, 2, 0.2)
    carrier = draw_category(rng, size, "dhl ups gls dpd postal", [0.3, 0.2, 0.2, 0.15, 0.15])
    is_express = rng.random(size) < 0.25
    minimum, shape = 10 + 6 * np.exp(0.5 * log_distance), np.where(is_express, 4, 2)
    scale = np.where(is_express, 1.5, 7) * np.exp(0.25 * log_distance)
    truth = minimum + rng.gamma(shape, scale)
    quantile = minimum + scale * np.where(is_express, stats.gamma.ppf(0.9, 4), stats.gamma.ppf(0.9, 2))
    prediction = quantile * (1 - strength * (carrier == "dpd"))
    columns = {
        "route_km": np.exp(5.3 + 0.8 * log_distance).round(1),
        "parcel_kg": np.exp(0.5 + log_mass).round(2),
        "carrier": carrier,
        "express": is_express,
        "insured_value": (rng.lognormal(5, 1, size) * (rng.random(size) < 0.15)).round(),
    }
    residual = truth - prediction
    options = {"truth": truth, "prediction": prediction, "quantile": 0.9}
    return Sample(columns, options, np.maximum(0.9 * residual, -0.1 * residual))


def draw_cell_clusters(rng, size, strength):
    """The share `strength` of one plate's cells get a random cluster. The loss is 1 for a cell in a wrong cluster."""
    centers = np.array([[0, 0], [3, 0], [0, 3], [3, 3]])
    truth = rng.integers(0, 4, size)
    points = centers[truth] + rng.normal(size=(size, 2))
    nearest = ((points[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
    plate = draw_category(rng, size, "A B C D E F G H")
    cluster = np.where((plate == "F") & (rng.random(size) < strength), rng.integers(0, 4, size), nearest)
    columns = {
        "component_1": points[:, 0],
        "component_2": points[:, 1],
        "plate": plate,
        "operator": draw_category(rng, size, "first second third"),
    }
    names = np.array(["t_cell", "b_cell", "monocyte", "nk_cell"])
    options = {"truth": names[truth], "prediction": cluster, "task": "clustering"}
    return Sample(columns, options, (cluster != truth).astype(float))


def draw_transcripts(rng, size, strength):
    """The rate of substituted words is `strength` higher for one codec. The loss is each row's share of them."""
    syllables = [consonant + vowel for consonant in "bdgklmnprt" for vowel in "aiou"]
    vocabulary = np.array([first + second for first in syllables for second in syllables])
    codec = draw_category(rng, size, "opus aac flac amr", [0.4, 0.3, 0.2, 0.1])
    lengths = rng.integers(6, 19, size)
    words = rng.integers(0, len(vocabulary), (size, 18))
    is_wrong = rng.random(words.shape) < (rng.beta(3, 17, size) + strength * (codec == "amr"))[:, None]
    is_wrong &= np.arange(18) < lengths[:, None]
    heard = (words + is_wrong * rng.integers(1, len(vocabulary), words.shape)) % len(vocabulary)

    def join_words(indices):
        rows = vocabulary[indices].tolist()
        return np.array([" ".join(row[:length]) for row, length in zip(rows, lengths, strict=True)])

    columns = {
        "codec": codec,
        "duration_seconds": (lengths * rng.gamma(20, 0.02, size)).round(1),
        "call_centre": draw_category(rng, size, "leeds cork manila austin pune"),
    }
    options = {"reference": join_words(words), "prediction": join_words(heard)}
    return Sample(columns, options, is_wrong.sum(axis=1) / lengths)


def draw_answer_ratings(rng, size, strength):
    """Latent quality is `strength` lower for one topic. The loss is the distance from the top rating, 5."""
    topic = draw_category(rng, size, "travel cooking coding health tax history", [0.2, 0.2, 0.25, 0.15, 0.1, 0.1])
    quality = rng.normal(4, 1, size) - strength * (topic == "tax")
    rating = np.clip(quality.round(), 1, 5)
    columns = {
        "topic": topic,
        "turn_count": rng.geometric(0.4, size),
        "latency_ms": rng.lognormal(6.8, 0.5, size).round(),
        "client": draw_category(rng, size, "web ios android"),
    }
    return Sample(columns, {"rating": rating}, 5 - rating)


SCENARIOS = [
    Scenario("card payments", draw_card_payments),
    Scenario("hospital stays", draw_hospital_stays),
    Scenario("turnout survey", draw_turnout_survey),
    Scenario("invoices", draw_invoices),
    Scenario("support tickets", draw_support_tickets),
    Scenario("land cover", draw_land_cover),
    Scenario("radiographs", draw_radiographs),
    Scenario("health costs", draw_health_costs),
    Scenario("pharmacy sales", draw_pharmacy_sales),
    Scenario("used cars", draw_used_cars),
    Scenario("meter readings", draw_meter_readings),
    Scenario("parcel times", draw_parcel_times),
    define_fault("card payments, null feature", draw_card_payments, "velocity_score gateway", "null_feature", 0.6),
    define_fault("hospital stays, offset", draw_hospital_stays, "ward", "offset", 2),
    define_fault("turnout survey, overconfident", draw_turnout_survey, "", "miscalibration", 2),
    define_fault("invoices, drift", partial(draw_invoices, fault="drift"), "issued_on", "drift", 2),
    define_fault("invoices, label noise", partial(draw_invoices, fault="label_noise"), "ledger", "label_noise", 0.5),
    define_fault(
        "support tickets, constant feature",
        partial(draw_support_tickets, fault="constant"),
        "billing_similarity intake",
        "constant_feature",
        0.5,
    ),
    define_fault(
        "support tickets, unused feature",
        partial(draw_support_tickets, fault="unused"),
        "error_similarity",
        "unused_feature",
        1,
    ),
    define_fault("radiographs, offset", draw_radiographs, "scanner", "offset", 4),
    define_fault("health costs, unused feature", draw_health_costs, "bmi", "unused_feature", 1),
    define_fault("pharmacy sales, drift", draw_pharmacy_sales, "sale_date", "drift", 1),
    define_fault(
        "meter readings, rescaled feature",
        partial(draw_meter_readings, fault="rescaled"),
        "airflow controller",
        "rescaled_feature",
        0.5,
    ),
    define_fault(
        "meter readings, shuffled feature",
        partial(draw_meter_readings, fault="shuffled"),
        "occupancy controller",
        "lost_association",
        0.5,
    ),
    define_fault("parcel times, offset", draw_parcel_times, "carrier", "offset", 0.6),
    define_fault("cell clusters, one plate", draw_cell_clusters, "plate", "", 1),
    define_fault("transcripts, one codec", draw_transcripts, "codec", "", 0.5),
    define_fault("answer ratings, one topic", draw_answer_ratings, "topic", "", 3),
]
