"""Tables as pandas and spreadsheets write them. No column or row is lost unsaid."""

import sys

import numpy as np
import pandas as pd
import pytest

import brink_jax
from brink_jax import InputError, load_dataset
from brink_jax._formats.data.feature_file import GivenFeatures, read_feature_file

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.integers(20, 80, 30), "income": RNG.uniform(1e4, 9e4, 30).round(1)})
Y = pd.Series(np.arange(30) % 2, name="label")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.csv"


def assert_holds(data, x=X):
    np.testing.assert_array_equal(data.x, x.to_numpy(np.float32), strict=True)
    assert (data.features, data.y.tolist()) == (tuple(x.columns), Y.tolist())


@pytest.mark.parametrize("kinds", [2, 9])
def test_dummies_are_ones_and_zeros(path, kinds):
    x = pd.get_dummies(X.assign(job=[f"j{i % kinds}" for i in range(30)]))
    x.assign(label=Y).to_csv(path)
    assert_holds(load_dataset(path), x)
    assert_holds(load_dataset((x, Y)), x)
    x.assign(label=Y).to_csv(path, sep=";", decimal=",")
    assert_holds(load_dataset(path), x)
    with pytest.raises(InputError, match="which column holds the labels"):
        load_dataset(x)


@pytest.mark.parametrize("labels", [Y, Y.rename(None), Y.rename("outcome")])
def test_labels_that_were_saved_with_their_index(path, labels):
    X.to_csv(path)
    labels.to_csv(path.with_name("y.csv"))
    assert_holds(load_dataset(path, labels=path.with_name("y.csv")))


def test_tags_in_a_table_of_their_own(path):
    pd.DataFrame({"red": Y, "round": Y >= 0}).to_csv(path)
    assert load_dataset(X, labels=path).y.tolist() == [[y, 1] for y in Y]


def test_a_note_may_span_lines_and_later_lines_keep_their_numbers(path):
    frame = X.assign(label=Y, notes=["fine", "torn,\n\n# and mended"] * 15)
    frame.to_csv(path, index=False)
    assert_holds(data := load_dataset(path))
    assert data.rules["left_out"] == "notes"
    frame.assign(age=[20, 30, "old", *[40] * 27]).to_csv(path, index=False)
    with pytest.raises(InputError, match="line 6, column 1 holds 'old'"):
        load_dataset(path)


@pytest.mark.parametrize("form", ["{:.1f}%", "${:,.2f}", "{:.0f} kg", "{:.0f}€", "({:.1f})"])
@pytest.mark.parametrize("order", [["age", "income"], ["income", "age"]])
def test_a_formatted_column_is_refused_and_not_dropped(path, form, order):
    X.assign(income=X.income.map(form.format))[order].assign(label=Y).to_csv(path, index=False)
    with pytest.raises(InputError, match=f"line 2, column {order.index('income') + 1} holds"):
        load_dataset(path)


@pytest.mark.parametrize("marks", ["\N{NO-BREAK SPACE},", "'.", ",.", ".,"])
def test_thousands_separators_that_can_mean_nothing_else(path, marks):
    written = [f"{value:,}".translate(str.maketrans(",.", marks)) for value in X.income]
    X.assign(income=written, label=Y).to_csv(path, sep=";", index=False)
    assert_holds(load_dataset(path))


def test_a_row_of_units_is_skipped(path):
    head, rows = X.assign(label=Y).to_csv(index=False).split("\n", 1)
    path.write_text(f"{head}\n-,EUR,\n{rows}")
    assert_holds(load_dataset(path))


def test_training_says_which_columns_it_left_out(brink):
    X.assign(who=[f"p{i}" for i in range(30)], label=Y).to_csv("t.csv", index=False)
    run = brink("train", "hdc", "t.csv", "--dim", 64, "--levels", 4, "--out", "m")
    assert "no inputs of the model: who (identifiers)" in run.err


def test_a_file_has_the_floats_that_python_reads(path):
    values = RNG.normal(size=(2, 200)) * 10.0 ** RNG.integers(-6, 6, 200)
    np.savetxt(path, values, fmt="%.25f", delimiter=",")
    exact = np.array([[*map(float, line.split(","))] for line in path.read_text().split()])
    data = load_dataset(path, labels="none")
    np.testing.assert_array_equal(data.rounding, np.abs(exact - data.x).max(axis=0))


def test_a_frame_with_dates_categories_and_a_gap():
    frame = X.assign(day=pd.date_range("2024-01-01", periods=30), label=Y.astype("category"))
    assert_holds(data := load_dataset(frame.set_axis(RNG.permutation(30))))
    assert data.rules["left_out"] == "day (dates)"
    with pytest.raises(InputError, match="row 3, column 1 is empty"):
        load_dataset(frame.assign(age=X.age.astype("Int64").mask(X.index == 3)))


@pytest.mark.parametrize(("engine", "write"), [("pyarrow", "to_parquet"), ("openpyxl", "to_excel")])
def test_parquet_and_spreadsheets(tmp_path, engine, write):
    pytest.importorskip(engine)
    getattr(X.assign(label=Y), write)(path := tmp_path / "t.xlsx")
    assert_holds(load_dataset(path))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged or truncated"):
        load_dataset(path)


def test_a_missing_engine_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    path.write_bytes(b"PAR1\x15\x04")
    with pytest.raises(InputError, match="pip install pyarrow"):
        load_dataset(path)


@pytest.mark.parametrize(
    ("header", "texts"),
    [
        ("label\ttext\n", ["a fine film", '"I have seen worse', "good cast", 'he said so"']),
        ("label\ttext\n", ['"Fine" is the word', "#tag", "007", "NA"]),
        ("", ["Ok lar", "a prize to win now", "I will call you", "you have won a car"]),
    ],
)
def test_each_row_of_a_table_of_texts_is_read(path, header, texts):
    path.write_text(
        header + "".join(f"{y}\t{text}\n" for y, text in zip("abab", texts, strict=True))
    )
    data = load_dataset(path)
    assert (data.x.tolist(), data.y.tolist()) == (texts, [0, 1, 0, 1])


@pytest.mark.parametrize(
    "text",
    [
        ",a,y\n0,0.5,y\n1,1.5,n\n2,2.5,y\n",
        "2019,a,class,notes\n0.5,1,y,\n1.5,2,n,\n2.5,3,y,torn\n",
        "My data\n\n9.5,wild cat\n4,small dog\n2,wild cat\n",
        "y,review\ny,a very fine film\nn,not at all good\ny,I liked it\n",
        "mood,Free comment\nup,fine\ndown,not at all good\nup,I liked it\n",
    ],
)
def test_no_row_is_lost_to_a_header_and_no_header_is_a_row(path, text):
    path.write_text(text)
    assert load_dataset(path).y.tolist() == [1, 0, 1]


def test_features_are_described_by_a_file_a_frame_or_a_mapping(path):
    given = {"income": {"move": 0.1, "low": 0}, "age": {"kind": "whole"}}
    frame = pd.DataFrame.from_dict(given, orient="index")
    path.write_text("# limits\nFeature;Move;Low;Kind\nage;;;whole\nincome;0,1;0\n")
    for source in (*map(GivenFeatures, (given, frame, frame.reset_index(names="feature"))), path):
        table = read_feature_file(source, load_dataset((X, Y)))
        np.testing.assert_array_equal([table.move, table.low], [[np.nan, 0.1], [np.nan, 0]])
        assert table.kinds == ["whole", None]


def test_a_question_takes_its_features_from_python():
    def model(x):
        return (x[:1] - 50) * np.float32([0, 1])

    rows = pd.DataFrame({"age": [40.5, 48.5], "income": [0.5, 1.5]})
    runs = [
        brink_jax.certify(model, rows, features={"age": {"move": move}}, eps=0, outputs="logits")
        for move in (1, 2)
    ]
    assert [run.summary["verified"] for run in runs] == [2, 1]
    assert len({run.summary["run"]["inputs"]["features"]["source"] for run in runs}) == 2
