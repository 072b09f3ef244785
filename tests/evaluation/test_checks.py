"""How a failed check is reported in the tables and the summary."""

import numpy as np
import pandas as pd
import pytest

import r2flow
from tests.evaluation.helpers import get_summary_text
from tests.support import simulate_frame

FRAME = simulate_frame(200, 3)
SPLIT_X1 = FRAME["x1"] + np.sign(FRAME["x1"])  # it has no values between −1 and 1
# By the value of the `warning` column, a table that fails only that check.
FAILING_FRAMES = {
    "nothing can be estimated": FRAME.assign(y=FRAME.index == 7),
    "separation": FRAME.assign(y=SPLIT_X1 > 0, x1=SPLIT_X1),
    "suspect values": FRAME.assign(x3=FRAME["x3"].mask(FRAME.index < 9, -999)),
    "many rows lost": FRAME.assign(y=FRAME["y"].mask(FRAME.index < 60)),
    "skewed residuals": FRAME.assign(y=np.where(FRAME.index % 5 == 0, 10, 0) + FRAME["y"] / 10),
    "poor predictive fit": FRAME.assign(y=np.where(FRAME.index % 2, 10, 0) + FRAME["y"] / 10),
    "copied rows": pd.concat([FRAME[:30]] * 3).assign(id=range(90)),
}


@pytest.mark.parametrize("check", [*FAILING_FRAMES, None])
def test_failed_check_is_reported_first_and_qualifies_the_findings(check):
    analysis = r2flow.analyse(FAILING_FRAMES.get(check, FRAME), "y ~ .", models=["wide_normal"])
    for table in (analysis.r2, analysis.effects, analysis.performance, analysis.selection.table):
        assert set(table["warning"]) == {check or ""}
    summary = get_summary_text(analysis)
    assert summary.startswith("study Failed checks" if check else "study How much is explained?")
    assert ("can be expected to explain" in summary) == (check is None)
    assert ("overfit" in summary) == (check != "nothing can be estimated")
