"""Rows that are equal by chance or by design are not flagged as duplicates."""

import numpy as np
import pandas as pd
import pytest

from tests.support import build_design, simulate_frame


@pytest.mark.parametrize(
    ("table_name", "formula"),
    [
        ("poverty_views", "age ~ ."),
        ("bitterness", "rating ~ temp + contact"),
        ("contraception", "use ~ age + urban"),
        ("doctor_visits", "visits ~ age + gender"),
        ("exam", "normexam ~ standLRT"),
        ("insteval", "y ~ service"),
    ],
)
def test_equal_rows_in_real_tables_are_not_duplicates(shared, table_name, formula):
    assert (
        build_design(shared / f"tables/{table_name}.csv", formula).splitter.duplicate_codes is None
    )


def test_equal_rows_from_cluster_level_or_binary_predictors_are_not_duplicates():
    rng = np.random.default_rng(1)
    site_predictors = simulate_frame(20, 5).drop(columns="y").loc[np.arange(400) % 20]
    assert (
        build_design(site_predictors.assign(y=rng.random(400) < 0.3)).splitter.duplicate_codes
        is None
    )

    latent_scores = rng.normal(size=(500, 1)) + rng.normal(0, 0.6, (500, 15))
    answers = pd.DataFrame((latent_scores > 0.8).astype(int)).add_prefix("q")
    assert build_design(answers, "q0 ~ .").splitter.duplicate_codes is None
