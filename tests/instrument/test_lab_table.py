import numpy as np
import pytest

from cubeloom.errors import InputError
from cubeloom.instrument.calibration import Uncertainty, nominal_calibration
from cubeloom.instrument.description import Band, Instrument
from cubeloom.instrument.lab_csv import is_table
from cubeloom.instrument.lab_table import apply_lab_table

INSTRUMENT = Instrument(bands=[Band(wavelength_nm=nm) for nm in (500, 700, 3300)])
NOMINAL = nominal_calibration(INSTRUMENT)
CLEAN = "wavelength_nm,alpha,beta\n500,0.021,0.91\n700,0.03,0.875\n3300,0.055,0.8\n"


@pytest.fixture
def add(tmp_path):
    def run(text, base=NOMINAL):
        (tmp_path / "lab.csv").write_bytes(text.encode())
        return apply_lab_table(tmp_path / "lab.csv", INSTRUMENT, base)

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").upper(),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("3300", "3.300"),
        "Alpha, beta\nBench B,2 March,\n\n" + CLEAN.replace("\n", ",\n\n") + "# end, at 21 C\n",
        'Wavelength (nm),Alpha,Beta\n500,"0,021","0,91"\n700,"0,03","0,875"\n3 300,"0,055","0,8"',
        'Wavelength,alpha,beta\n500,2.1%,91 %\n700,3%,87.5%\n"3,300",5.5%,80%\n',
        "β [%];alpha (%);λ (µm);Remark\n80;5,5;3,3;\n91;2,1;0,5;ok\n87,5;3;0,7;twice; see log\n",
        "wavelength,alpha,beta\num,%,-\n0.5,2.1,0.91\n0.7,3,0.875\n3.3,5.5,0.8\n",
        "Band,alpha,beta\nB2,3E-02,0.875\nB1,2.1E-02,0.91\nB3,5.5E-02,0.8\n",
        ",alpha,beta\n0,0.021,0.91\n1,0.03,0.875\n2,0.055,0.8\n",
        "band,wavelength_nm,alpha,beta\ngreen,501,0.021,0.91\nred,698,0.03,0.875\nIR,3300,.055,.8",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_set(add, text):
    expected = {"alpha": [0.021, 0.03, 0.055], "beta": [0.91, 0.875, 0.8]}
    assert add(text)[0].digest == NOMINAL.model_copy(update=expected).digest


def test_what_the_table_leaves_out_is_kept_but_not_the_uncertainty_of_what_it_replaces(add):
    stated = Uncertainty(alpha=[1e-4], beta=[2e-4], dark=[0.1])
    base = NOMINAL.model_copy(update={"alpha": [0.05] * 3, "uncertainty": stated})

    found, notes = add(
        "band,beta,u(beta) %,Dark (DN),T\n1,.8,1,90,2\n2,.7,2,91,2\n3,.6,3,92,2", base
    )

    assert (found.alpha, found.beta, found.dark) == ([0.05] * 3, [0.8, 0.7, 0.6], [90, 91, 92])
    assert found.uncertainty == Uncertainty(alpha=[1e-4], beta=[0.01, 0.02, 0.03])
    assert base.digest in notes[0]
    assert "'T' is not used" in notes[1]


def test_a_spectrum_is_averaged_over_each_bands_response(add):
    wavelength_nm = np.arange(3400, 399, -2)
    notch = 0.9 - 0.4 * np.exp(-(((wavelength_nm - 700) / 5) ** 2) / 2)
    rows = [f"{nm},{nm / 1e5},{beta}" for nm, beta in zip(wavelength_nm, notch, strict=True)]

    found, _ = add("\n".join(["wavelength,alpha,beta", *rows]))

    np.testing.assert_allclose(found.alpha, [0.005, 0.007, 0.033])
    notch_area_nm = 0.4 * 5 * np.sqrt(2 * np.pi)
    np.testing.assert_allclose(found.beta, [0.9, 0.9 - notch_area_nm / 40, 0.9], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("700,0.03,0.875\n", ""), r"row 2: band #2 \(700 nm\) has no row"),
        (CLEAN + "700,0.03,0.8\n", "row 5: is a second row for band #2"),
        (CLEAN.replace("700,", "800,"), "row 3: 800 nm is no band's centre"),
        ("alpha,beta\n.1,.9\n.1,.9\n.1,.9\n.1,.9\n", "row 5: has no band"),
        (CLEAN.replace("0.03,0.875", "0.875,0.03"), "row 3: alpha is 0.875 and beta 0.03"),
        ("band,alpha\n1,0.1\n2,0.95\n3,0.1\n", "row 3: band #2 would have alpha 0.95"),
        (CLEAN.replace("0.875", "87.5"), r"row 3: beta is 87.5.*`beta \(%\)`"),
        (CLEAN.replace("0.03", "-0.03"), "row 3: alpha is -0.03"),
        (CLEAN.replace("0.03", ""), "row 3: alpha is empty"),
        (CLEAN.replace("0.03", "#N/A"), "row 3: alpha is '#N/A'"),
        (CLEAN.replace("_nm", " (cm-1)"), "row 1: .* has the unit 'cm 1'"),
        ("wavelength_nm,beta\n0.5,.9\n0.7,.9\n3.3,.9\n", "row 2: the wavelengths"),
        ("band,dark (e-)\n1,5\n2,5\n3,5\n", "row 1: .* has the unit 'e'"),
        ("band;dark\n1;1.100\n2;900\n3;950\n", "row 2: .*decimal or a thousands mark"),
        (CLEAN.replace(".", ","), "row 2: has more values than the heading"),
        (CLEAN.replace("beta", "betta"), "row 1: column 'betta' is unknown"),
        (CLEAN.replace("beta", "alpha"), "row 1: two columns give alpha"),
        (CLEAN + "Mean,0.035,0.86\n", "row 5: wavelength is 'Mean'"),
        ("wavelength,beta\n400,.9\n900,.9\n9000,.5\n", "row 4: is the nearest to .* 3300 nm"),
        ("wavelength,dark\n400,5\n700,5\n3400,5\n", "dark belongs to a band's detector"),
        ("500,0.021,0.91\n", "no row names the columns"),
        ("wavelength,alpha,beta\n", "no values"),
    ],
)
def test_a_wrong_table_gets_a_message_that_names_the_row(add, text, message):
    with pytest.raises(InputError, match=f"lab.csv.*{message}"):
        add(text)


@pytest.mark.parametrize(("text", "expected"), [(CLEAN, True), (NOMINAL.to_toml(), False)])
def test_a_file_of_another_name_is_known_by_its_contents(tmp_path, text, expected):
    (tmp_path / "set.txt").write_text(text)
    assert is_table(tmp_path / "set.txt") == expected
