"""A design and its parts cannot be built in an invalid state."""

from dataclasses import replace

import numpy as np
import pytest

from r2flow.families import get_family
from r2flow.families.response import Response
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.linear_predictor import ALL, LinearPredictor
from r2flow.model.splitter import Clusters, LeaveOneClusterOut, LeaveOneOut
from r2flow.model.terms import Term

ROW_COUNT = 6
X = np.linspace(-1, 1, ROW_COUNT)
PREDICTOR = LinearPredictor.from_matrix(np.column_stack([X**0, X]), np.zeros(ROW_COUNT))
RESPONSE = Response("y", X**2)
DESIGN = Design.from_predictor(get_family("gaussian"), RESPONSE, PREDICTOR)
CLUSTERS = Clusters("site", np.arange(ROW_COUNT) // 2, is_validation_unit=True)


@pytest.mark.parametrize(
    ("valid", "changes", "message"),
    [
        (RESPONSE, {"trials": np.ones(2)}, "`trials` has the shape"),
        (RESPONSE, {"tempering_powers": np.ones(2)}, "`tempering_powers` has the shape"),
        (RESPONSE, {"values": np.ones((ROW_COUNT, 1))}, "`values` has the shape"),
        (PREDICTOR, {"offset": np.zeros(2)}, "`offset` has the shape"),
        (PREDICTOR, {"column_names": ["Intercept"]}, "`matrix` has the shape"),
        (PREDICTOR, {"terms": [Term("x", [2])]}, "The term 'x' has the columns"),
        (PREDICTOR, {"terms": [Term("x", [0])]}, "The term 'x' has the columns"),
        (LeaveOneOut(ROW_COUNT), {"first_duplicates": np.arange(2)}, "`first_duplicates`"),
        (LeaveOneOut(2), {"clusters": CLUSTERS}, "`clusters.codes` has the shape"),
        (LeaveOneClusterOut(ROW_COUNT, CLUSTERS), {"clusters": None}, "no clusters"),
        (DESIGN, {"predictor": PREDICTOR.select_rows(np.arange(2))}, "LinearPredictor has 2"),
        (DESIGN, {"splitter": LeaveOneOut(2)}, "LeaveOneOut has 2"),
        (DESIGN, {"family": get_family("binomial")}, "needs trials"),
        (DESIGN, {"response": replace(RESPONSE, trials=X**0)}, "takes no trials"),
        (DESIGN, {"auxiliary_predictors": {"nu": PREDICTOR}}, "has no parameter 'nu'"),
    ],
)
def test_invalid_change_is_refused(valid, changes, message):
    with pytest.raises(ValueError, match=message):
        replace(valid, **changes)


def test_auxiliary_predictor_scales_its_parameter_through_the_log_link():
    design = replace(DESIGN, auxiliary_predictors={"sigma": PREDICTOR})
    parameters = {"sigma": np.array([1.0, 2.0]), "sigma_slopes": np.array([[0.5], [-1.0]])}
    actual = design.compute_row_parameters(ALL, Draws(np.zeros((2, 2)), parameters))["sigma"]
    np.testing.assert_allclose(actual, np.column_stack([np.exp(0.5 * X), 2 * np.exp(-X)]))


def test_drop_rows_keeps_the_same_rows_of_every_part():
    design = replace(DESIGN, auxiliary_predictors={"sigma": PREDICTOR}).drop_rows(np.array([0, 3]))
    expected = X[[1, 2, 4, 5]]
    np.testing.assert_array_equal(design.response.values, expected**2)
    np.testing.assert_array_equal(design.predictor.matrix[:, 1], expected)
    np.testing.assert_array_equal(design.auxiliary_predictors["sigma"].matrix[:, 1], expected)
    np.testing.assert_array_equal(design.splitter.set_codes, np.arange(4))


def test_holding_out_clusters_changes_the_test_sets_and_the_checksum():
    by_row = replace(DESIGN, splitter=LeaveOneOut(ROW_COUNT, CLUSTERS))
    by_cluster = by_row.with_clusters_held_out()
    np.testing.assert_array_equal(by_cluster.splitter.set_codes, CLUSTERS.codes)
    assert by_cluster.checksum != by_row.checksum
    assert by_cluster.with_rows_held_out().checksum == by_row.checksum
