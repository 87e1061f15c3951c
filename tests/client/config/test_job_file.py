import pytest

from assay.config.job_file import load_job
from assay.util.errors import InputError
from assay.util.text_files import printable

LEAST = '[model]\nbase = "m"\n[data]\ntrain = "t.txt"\n'


def load(tmp_path, text):
    (tmp_path / "job.toml").write_text(text)
    return load_job(tmp_path / "job.toml")


def test_only_the_model_and_the_data_are_required(tmp_path):
    job = load(tmp_path, LEAST)
    assert (job.training.method, job.training.lanes, job.training.precision) == ("diloco", 2, "precise")
    assert job.resolve(job.data.train[0]) == tmp_path / "t.txt"
    assert load(tmp_path, LEAST + '[training]\nmethod = "lofi"\nlearning_rate = 1').training.lanes == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "model: it is required"),
        ("[model\n", "not valid TOML.*line 1"),
        (LEAST + "[hardware]\nspeed =\xa040", "not valid TOML.*The no-break space there"),
        (LEAST + "[hardware]\nspeed = “cpu”", "not valid TOML.*The left double quotation mark there"),
        (f"```toml\n{LEAST}```", "not valid TOML.*line 1.*Remove the lines with ```"),
        ('model = "m"\n[data]\ntrain = "t.txt"', r"model: it must be a table. Write \[model\]"),
        (LEAST.replace("base", "bases"), "model.bases: .*Did you mean base"),
        (LEAST + "[trainig]", "Did you mean training"),
        (LEAST + "lanes = 2", r"data.lanes: .*under \[training\]"),
        (LEAST + "flavour = 2", "The keys here are train"),
        (LEAST + 'encoding = "rot13"', "data.encoding: use the name of a text encoding"),
        (LEAST.replace('"t.txt"', "[]"), "data.train"),
        (LEAST + "[training]\nlanes = 0", "training.lanes: it must be greater than or equal to 1, not 0"),
        (LEAST + "[training]\nlanes = true", "training.lanes: it must be a valid integer"),
        (LEAST + '[training]\nsteps = "10"', "training.steps: it must be a valid integer"),
        (LEAST + "[training]\nlearning_rate = nan", "training.learning_rate"),
        (LEAST + '[training]\nmethod = "sgd"', "training.method: there is no such method. The methods are ddp, "),
        (LEAST + '[training]\nmethod = "Async_DiLoCo"', "Did you mean async-diloco"),
        (LEAST + "[training]\nmethod = [1]", "training.method: it must be a valid string"),
        (LEAST + "[training]\ntop_k = 8", 'top_k does nothing in "diloco"'),
        (LEAST + "[training]\nmuon_rate_factor = 9.5", 'does nothing without optimiser = "muon"'),
        (LEAST + '[training]\nmethod = "demo"\noptimiser = "muon"', 'optimiser does nothing in "demo"'),
        (LEAST + "[training]\nbits = 2", "bits must be 32 or 8 or 4, not 2"),
        (LEAST + '[training]\nmethod = "async-diloco"\nspeeds = [1]', "one for each of the 2 lanes"),
        (LEAST + '[training]\nmethod = "streaming-diloco"\nsteps = 1', "needs a step of the round"),
        (LEAST + '[training]\nmethod = "ddp"\nsteps = 900000', "7,200,000 tasks"),
        (LEAST + "[training]\nrounds = 3000000", "5,500,000 at most"),
        (LEAST + "[training]\nsteps = 1000000\nbatch_size = 1000\naccumulation = 60000", "rows at most"),
        (LEAST + "x = " + "[" * 200_000, "nest too deeply"),
        (LEAST + "a." * 100_000 + "a = 1", "nest too deeply"),
        (LEAST + "#" * (1 << 20), "limit of 1 MiB"),
    ],
    ids=lambda each: each[-30:],
)
def test_a_mistake_is_named_with_its_file_and_key(tmp_path, text, message):
    with pytest.raises(InputError, match=f"job.toml.*{message}"):
        load(tmp_path, text)


def test_text_cannot_steer_the_terminal():
    assert printable("é\x1b[2J\u202e\r\n") == "é\\x1b[2J\\u202e\\r\n"


def test_a_data_file_given_as_a_job_file_points_to_init(tmp_path):
    (tmp_path / "tickets.csv").write_text("question,answer\n")
    with pytest.raises(InputError, match="assay job init"):
        load_job(tmp_path / "tickets.csv")
