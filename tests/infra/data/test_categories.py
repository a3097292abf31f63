import polars as pl

from infra.data.parsing.categories import category_codes


def codes(values, known):
    return category_codes(pl.Series(values), known).to_list()


def test_a_category_is_found_however_it_is_spelt():
    known = ["Basic plan", "01067", "Yes", "Gr\u00fcn", ""]
    given = [" BASIC\u00a0 plan", "1067", "TRUE", "Gru\u0308n", None, "other"]
    assert codes(given, known) == [0, 1, 2, 3, 4, None]
    assert codes([1067.0, 1.0], known) == [1, 2]
    assert codes([True], []) == [None]


def test_categories_that_a_stored_model_tells_apart_stay_apart():
    assert codes(["7", "007", "True", "Yes"], ["007", "7", "yes", "true"]) == [1, 0, 3, 2]
    assert codes(["yes"], ["01", "1"]) == [1]
