"""From the user's own files to the Outputs page."""

import shutil

import pytest

import core
from components.work import input_setup, opening, storage
from components.work.files import sources
from components.work.files.access import access
from components.work.jobs import measuring
from components.work.saved import store
from tests import toys
from tests.app.driver import wait_for
from tests.app.headless import App

pytestmark = pytest.mark.usefixtures("headless")


def sample(name):
    app = App("open").click(f"sample_{name}")
    app.bench.document.configure(latency=False)
    return app.settle().click("run").settle().visit("outputs")


def typed(app, text):
    app.widget("text_area", "typed_text").set_value(text)
    return app.click("use_text")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("digits_cnn", ["The same label on 180 of 180 images", "Accuracy 9", "The right label"]),
        ("multi_head", ["reconstruction At most", "difference", "Its nearest neighbour"]),
        ("overflow_transformer", ["of 16 prompts", "generated text", " the "]),
    ],
)
def test_each_sample_has_a_telling_view(name, words):
    shown = sample(name).words
    assert [word for word in words if word not in shown] == []


def test_any_example_is_shown_and_a_kind_is_changed_without_new_ranges():
    app = sample("multi_head")
    kept = {example.number for example in app.bench.runs.all[0].comparison.answers.examples}
    other = min(set(range(180)) - kept)
    app.widget("number_input", "example_number").set_value(other + 1)
    assert f"Image {other + 1}" in app.run().settle().words and list(app.bench.runs.examples) == [(1, "", other)]

    ranges = app.bench.inputs.ranges
    app.widget("selectbox", "kind_2").set_value("plain numbers")
    assert "Cosine" not in app.run().settle().words
    assert app.bench.runs.current().number == 2 and app.bench.inputs.ranges is ranges


def test_typed_prompts_are_continued_and_outlive_a_restart(tmp_path, restart):
    app = App("inputs", toys.language_model(tmp_path / "model").path)
    assert "Type a text first" in typed(app, " ").words
    typed(app, "the cat sat\na dog").click("to_outputs").settle()
    assert app.session.page == "outputs" and "The same text on 2 of 2 prompts" in app.words
    app.widget("number_input", "generate").set_value(5)
    texts = [item.mixed for item in app.run().settle().bench.runs.current().comparison.generation]
    assert texts == [toys.greedy("the cat sat", 5), toys.greedy("a dog", 5)]
    restart()
    again = App("inputs")
    assert again.widget("text_area", "typed_text").value == "the cat sat\na dog" and again.bench.runs.current()


def test_a_queued_run_outlives_a_change_of_inputs(tmp_path):
    bench = opening.open_path(toys.language_model(tmp_path / "model").path)
    bench.document.configure(latency=False)
    (tmp_path / "first.txt").write_text("the cat sat")
    (tmp_path / "second.txt").write_text("a dog\nthe cat")
    with bench.lock:  # No job can end meanwhile.
        input_setup.use_inputs(bench, input_setup.spec_for(bench, tmp_path / "first.txt"))
        measuring.run_next(bench)
        input_setup.use_inputs(bench, input_setup.spec_for(bench, tmp_path / "second.txt"))
        assert bench.jobs.is_running("ranges") and bench.jobs.awaits("compare")
    wait_for(lambda: not bench.jobs.busy)
    assert bench.runs.current().comparison.answers.count == 2


@pytest.mark.parametrize("changes", [False, True])
def test_a_run_under_way_will_do_unless_the_inputs_changed(changes, overflowing):
    bench = opening.open_path(overflowing / "model.onnx")
    bench.document.configure(latency=False)
    measuring.ensure_ranges(bench)
    wait_for(lambda: not bench.jobs.busy)
    with bench.lock:  # No job can end meanwhile.
        measuring.run(bench)
        if changes:
            input_setup.use_inputs(bench, input_setup.spec_for(bench, overflowing / "inputs.npz"))
        measuring.run_next(bench)
    wait_for(lambda: not bench.jobs.busy)
    assert len(bench.runs.all) == 1 + changes and bench.runs.current()
    assert bench.plan.is_calibrated == changes


def test_a_queued_job_that_cannot_start_says_so(overflowing):
    def refuse():
        raise core.InputError("The inputs are gone.")

    bench = opening.open_path(overflowing / "model.onnx")
    with bench.lock:
        measuring.ensure_ranges(bench)
        assert not bench.jobs.start_or_queue("compare", refuse)
    wait_for(lambda: not bench.jobs.busy)
    assert (bench.jobs.outcome.tone, bench.jobs.outcome.message) == ("bad", "Running failed. The inputs are gone.")


def test_the_bench_never_looks_idle_between_the_ranges_and_the_run_that_follows(overflowing):
    bench, was_busy = opening.open_path(overflowing / "model.onnx"), []

    def run():
        was_busy.append(bench.jobs.busy)
        measuring.run(bench, times_later=False)

    with bench.lock:  # The ranges cannot end before the run is asked for.
        input_setup.use_inputs(bench, core.InputSpec(path=str(overflowing / "inputs.npz")))
        assert not bench.jobs.start_or_queue("compare", run)
    wait_for(lambda: not bench.jobs.busy)
    assert was_busy == [True] and bench.runs.current()


def test_a_bound_on_labels_judges_the_run_and_labels_make_it_stale(tmp_path):
    model, folder = toys.colour_classifier(tmp_path / "model"), toys.photos(tmp_path / "photos")
    app = App("graph", model.path, "--inputs", folder).settle().click("run").settle()
    app.visit("tune").type("tune_bound", "").type("tune_bound_labels", "0")
    assert "Passes" in app.visit("outputs").words and app.bench.runs.check().outputs["(labels)"].passed
    (tmp_path / "labels.txt").write_text("blue\ngreen\ngreen")
    app.visit("inputs").submit("use_labels", "labels_path", tmp_path / "labels.txt")
    assert app.bench.runs.current() is None
    assert "(2 and 2 right of 3)" in app.click("to_outputs").settle().words


def test_a_table_waits_for_its_column_and_its_labels_come_along(tmp_path):
    app = App("inputs", toys.text_classifier(tmp_path / "model").path)
    (tmp_path / "a.csv").write_text("utterance,mood\nthe cat,good\na dog,bad\n")
    app.submit("use_path", "inputs_path", tmp_path / "a.csv")
    assert "need a choice of columns" in app.words and app.bench.inputs.synthetic
    assert app.widget("selectbox", "column_0").options == ["utterance", "mood"]
    app.widget("selectbox", "column_0").select("utterance")
    app.widget("selectbox", "column_2").select("mood")
    assert "Real inputs: 2 texts" in app.click("use_columns").words and "the column 'utterance'" in app.words
    words = app.settle().click("to_outputs").finish().words
    lead = app.bench.runs.check().headline
    assert "right of 2)" in words and f"KL divergence of logits · emulated{lead.figure}{lead.bound}" in words
    (tmp_path / "b.csv").write_text("text\nthe cat\n")
    assert "Real inputs: 1 text" in app.visit("inputs").submit("use_path", "inputs_path", tmp_path / "b.csv").words


def test_uploads_that_share_a_name_are_all_kept(tmp_path):
    model, folder = toys.colour_classifier(tmp_path / "model"), toys.photos(tmp_path / "photos")
    app = App("inputs", model.path)
    app.widget("file_uploader", "upload_inputs").set_value(
        [("1.jpg", file.read_bytes(), "image/jpeg") for file in sorted(folder.glob("*.JPG"))]
    )
    assert "Real inputs: 3 images" in app.run().words
    assert {name for name, _ in app.bench.inputs.preview.items} == {"1.jpg", "1 (2).jpg", "1 (3).jpg"}


def test_a_kv_caches_outputs_share_one_bound(build):
    names = [f"present_{at}" for at in range(6)]
    ports, nodes = ", ".join(f"float[2] {name}" for name in names), " ".join(f"{name} = Relu(x)" for name in names)
    app = App("tune", build(f"g (float[2] x) => (float[2] y, {ports}) {{ y = Tanh(x) {nodes} }}").path)
    assert app.type("tune_bound_1", "ignore").bench.work.bounds.outputs == {"present_*": None}


def test_photos_given_on_opening_wait_for_a_processor(tmp_path):
    model, folder = toys.colour_classifier(tmp_path / "bare", processor=False), toys.photos(tmp_path / "photos")
    app = App("open")
    app.widget("text_input", "open_inputs").set_value(str(folder))
    app.submit("open_path", "open_model", model.path)
    assert app.session.page == "inputs" and "One more step" in app.words and "--" not in app.words
    app.submit("use_preparation", "processor", toys.colour_classifier(tmp_path / "other").path.parent)
    assert "Real inputs: 3 images" in app.words and app.bench.work.waiting is None
    shutil.rmtree(folder)
    assert "The inputs cannot be used" in app.settle().words


def test_uploaded_photos_still_wait_after_a_restart(tmp_path, restart):
    model, folder = toys.colour_classifier(tmp_path / "bare", processor=False), toys.photos(tmp_path / "photos")
    app = App("inputs", model.path)
    photos = [(file.name, file.read_bytes(), "image/jpeg") for file in sorted(folder.glob("*.JPG"))]
    app.widget("file_uploader", "upload_inputs").set_value(photos)
    app.run().settle()
    restart()
    assert [bool(item.used_by) for item in storage.listed() if item.kind == "upload"] == [True]
    app = App("inputs", model.path)
    assert "One more step" in app.words
    app.submit("use_preparation", "processor", toys.colour_classifier(tmp_path / "other").path.parent)
    assert "Real inputs: 3 images" in app.words


def test_prompts_that_wait_for_a_tokenizer_show_their_own_settings(tmp_path):
    home = toys.language_model(tmp_path / "own").path
    app = typed(App("inputs", shutil.copy(home, tmp_path)), "a cat")
    assert "need a tokenizer" in app.words and app.widget("number_input", "generate").value == input_setup.GENERATED
    assert "Sample rate" not in [field.label for field in app.test.number_input]
    app.submit("use_preparation", "processor", home.parent)
    assert app.bench.work.inputs.generate == input_setup.GENERATED and "Real inputs: 1 text" in app.words


def test_numbered_inputs_each_show_their_own_shape(build):
    ports = "float[2, 3] in_1, float[3] in_2, float[3] b1, float[3] b2"
    model = build(f"g ({ports}) => (float[2, 3] y) {{ y = Sum(in_1, in_2, b1, b2) }}")
    assert core.preview_inputs(model).shapes == {"in_1": "[2, 3]", "in_2": "[3]", "b* ×2": "[3]"}
    hints = [field.placeholder for field in App("inputs", model.path).test.text_input if field.label == "Shape"]
    assert hints == ["[2, 3]", "[3]", "[3]", "[3]"]


def test_a_tokenizer_and_texts_are_uploaded_with_their_model(tmp_path):
    home = toys.language_model(tmp_path / "model").path.parent
    files = {file.name: file.read_bytes() for file in home.iterdir()} | {"mine.txt": b"a cat", "README.md": b"?"}
    model = core.open_model(sources.keep_model(files))
    inputs, unused = sources.uploaded_beside(model, files)
    assert unused == ["README.md"] and core.load_inputs(model, inputs)[0]["input_ids"].tolist() == [toys.ids("a cat")]


@pytest.fixture
def maker(layered):
    """A function beside the model, which leaves a file if its module is run."""
    code = f"open({str(layered.with_name('ran'))!r}, 'w')\ndef samples(): yield {{'x': [[1.0] * 8]}}"
    layered.with_name("maker.py").write_text(code)
    return f"{layered.with_name('maker.py')}:samples"


def test_a_private_server_runs_a_function(layered, maker):
    app = App("inputs", layered).submit("use_path", "inputs_path", maker).settle()
    assert app.bench.inputs.ranges.peak("x") == 1


@pytest.mark.parametrize("way", ["inputs", "holdout", "open", "saved"])
def test_a_shared_server_never_runs_a_visitors_function(way, layered, maker):
    root = "--root", layered.parent
    if way == "saved":
        opening.open_path(layered).document.configure(inputs=core.InputSpec(path=maker))
    app = App("open" if way == "open" else "inputs", layered, *root)
    if way == "open":
        app.widget("text_input", "open_inputs").set_value(maker)
        app.submit("open_path", "open_model", layered)
    elif way != "saved":
        app.submit("use_path" if way == "inputs" else "use_holdout", f"{way}_path", maker)
    assert "code" in app.session.notice.message and app.settle().bench.inputs.synthetic
    assert not layered.with_name("ran").exists()


def test_a_shared_server_reads_no_labels_or_processor_outside_its_root(layered, tmp_path):
    app = App("inputs", layered, "--root", layered.parent)
    for button, field in (("use_labels", "labels_path"), ("use_preparation", "processor")):
        assert "only" in app.submit(button, field, tmp_path).session.notice.message
    assert not access().allows_inputs(core.InputSpec(labels=str(tmp_path / "secret.txt")))


def test_the_key_of_the_samples_follows_their_preparation_and_not_their_labels():
    specs = [{}, {"labels": "a.txt"}, {"processor": "folder"}, {"preprocessing": {"size": (8, 8)}}]
    plain, labelled, *others = (store.samples_key(core.InputSpec(path="photos", **fields)) for fields in specs)
    assert plain == labelled and len({plain, *others}) == 3
