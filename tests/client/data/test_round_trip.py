"""Under every family of tokenizer, a row's ids decode to what was written, and the preview shows what they say."""

import json
import random
import string
from functools import cache

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

import assay
from assay.util.errors import InputError
from helpers.command_line import User
from helpers.data_jobs import CHAT_ML, checked, corpus_of, data_job, dialogue, jsonl, trained, write_model
from helpers.tiny_jobs import CONFIG, TEXT

SPECIALS = ["<|start|>", "<|end|>", "<|eos|>", "<s>", "<unk>"]
ALPHABET = [*string.printable[:95], "\n", "\t", "é", "д", "語"]
FAMILIES = ("byte-level", "SentencePiece BPE", "SentencePiece with a normaliser", "SentencePiece Unigram", "WordPiece")


@cache
def design_of(family):
    options = {"vocab_size": 400, "special_tokens": SPECIALS, "initial_alphabet": ALPHABET, "show_progress": False}
    inner, trainer = Tokenizer(models.BPE(unk_token="<unk>")), trainers.BpeTrainer(**options)
    inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    inner.decoder = decoders.Metaspace(prepend_scheme="first")
    if family == "byte-level":
        inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        trainer = trainers.BpeTrainer(**options | {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()})
    elif family == "SentencePiece Unigram":
        inner.model, trainer = models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **options)
    elif family == "WordPiece":
        inner.model, trainer = models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**options)
        inner.pre_tokenizer, inner.decoder = pre_tokenizers.WhitespaceSplit(), decoders.WordPiece(cleanup=False)
    inner.train_from_iterator([TEXT, *(f"a{each}" for each in ALPHABET)], trainer)
    if family == "SentencePiece with a normaliser":
        inner.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        inner.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
        inner.pre_tokenizer = None
    if family.startswith("SentencePiece"):
        inner.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", SPECIALS.index("<s>"))])
    return inner.to_str()


def write_family(folder, family, template=None):
    names = {"eos_token": "<|eos|>", "bos_token": "<s>", "unk_token": "<unk>", "chat_template": template}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(design_of(family)), **names)
    tokenizer.save_pretrained(folder / "model")
    config = CONFIG | {"vocab_size": 1024, "max_position_embeddings": 256}
    (folder / "model" / "config.json").write_text(json.dumps(config))
    return tokenizer


def random_text(rng, family):
    """WordPiece has no tokens for space, so its words stand one space apart."""
    words = rng.choices([*TEXT.split()[:60], "é", "д語", "1.50", "x:", "a<|end|>b", "<s>x", "y<|eos|>"], k=6)
    gaps = [" "] if family == "WordPiece" else [" ", " ", " ", "  ", "\n", "\t", " \n", ""]
    text = "".join(rng.choice(gaps) + each for each in words) + rng.choice(gaps)
    return text.strip() if family == "WordPiece" else text


def shown(sample):
    return "".join(text for text, _ in sample.spans)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_prompt_and_its_completion_decode_as_written_wherever_they_are_joined(tmp_path, family):
    tokenizer, rng = write_family(tmp_path, family), random.Random(family)
    texts = [random_text(rng, family) for _ in range(300)]
    pairs = [(text[: (at := rng.randrange(len(text.rstrip())))], text[at:]) for text in texts]
    report = checked(tmp_path, [{"prompt": a, "completion": b} for a, b in pairs], 'special_tokens = "text"')
    assert not [each for each in report.warnings if "tokenizer" in each]
    for (prompt, completion), sample in zip(pairs, report.samples, strict=True):
        assert tokenizer.decode(sample.ids, skip_special_tokens=True) == prompt + completion
        assert [each for each in sample.ids if each < len(SPECIALS)] in ([2], [3, 2])
        assert shown(sample) == tokenizer.decode(sample.ids)
        answer = sample.spans[-1][0].removesuffix("<|eos|>")
        if family == "WordPiece":
            # A piece may span the join, and is then trained. The very first token never is.
            assert answer.strip().endswith(completion.strip()) or len(sample.ids) == sample.trained_tokens + 1
        elif prompt.strip():
            assert answer == completion


@pytest.mark.parametrize("family", FAMILIES)
def test_a_dialogue_decodes_as_its_template_wrote_it_and_forges_no_token(tmp_path, family):
    template = "{% for m in messages %}<|start|> {{ m.role }} {{ m.content }} <|end|> {% endfor %}"
    is_exact = family not in ("WordPiece", "SentencePiece with a normaliser")
    tokenizer, rng = write_family(tmp_path, family, CHAT_ML if is_exact else template), random.Random(family)
    talks = [dialogue(*(random_text(rng, family) for _ in range(rng.choice((2, 4))))) for _ in range(100)]
    report = checked(tmp_path, [{"messages": each} for each in talks])
    assert not [each for each in report.warnings if "tokenizer" in each]
    for talk, sample in zip(talks, report.samples, strict=True):
        written, decoded = tokenizer.apply_chat_template(talk, tokenize=False), tokenizer.decode(sample.ids)
        # Those two families put a space beside each special token, as they do when the model is asked.
        assert decoded == written if is_exact else decoded.split() == written.split()
        assert all(each["content"] in decoded for each in talk)
        assert [each for each in sample.ids if each < len(SPECIALS)] == [0, 1] * len(talk)
        assert shown(sample) == decoded
        answers = [text.removesuffix("<|end|>") for text, is_trained in sample.spans if is_trained]
        said = [each["content"] for each in talk[1::2]]
        # A token may span the start of an answer, and is then trained.
        assert all(x.strip().endswith(y.strip()) for x, y in zip(answers, said, strict=True))
        assert answers == said or family != "byte-level"
        assert len(sample.spelled) == sum(each["content"].count(token) for each in talk for token in SPECIALS)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_long_document_has_the_stock_tokenizers_ids_with_its_special_tokens(tmp_path, family):
    tokenizer, rng = write_family(tmp_path, family), random.Random(family)
    text = " ".join(random_text(rng, family) for _ in range(5000)).lstrip()
    assert corpus_of(data_job(tmp_path, "a.txt", text)).whole.tokens.tolist() == tokenizer(text)["input_ids"]
    spelled = corpus_of(data_job(tmp_path, "a.txt", text, 'special_tokens = "text"')).whole.tokens.tolist()
    assert tokenizer.decode(spelled, skip_special_tokens=True) == text


def test_no_cut_of_a_document_splits_a_special_token(tmp_path):
    tokenizer, text = write_model(tmp_path), "x<|start|>" * 20_000
    assert corpus_of(data_job(tmp_path, "a.txt", text)).whole.tokens.tolist() == tokenizer(text)["input_ids"]


def test_text_that_holds_a_template_already_gets_its_tokens_and_no_second_start_or_end(tmp_path):
    tokenizer = write_family(tmp_path, "SentencePiece BPE", "<s>" + CHAT_ML)
    whole = tokenizer.apply_chat_template(dialogue("Q", "Yes"), tokenize=False)
    asked = tokenizer.apply_chat_template(dialogue("Q"), tokenize=False, add_generation_prompt=True)
    stock = tokenizer(whole, add_special_tokens=False)["input_ids"]
    assert checked(tmp_path, [{"text": whole}]).samples[0].ids == stock
    for completion in ("Yes", "Yes<|end|>"):
        report = checked(tmp_path, [{"prompt": asked, "completion": completion}])
        assert (report.samples[0].ids, trained(report)) == (stock[:-1], ["Yes<|end|>"])


def test_the_preview_tells_a_special_token_from_its_letters(tmp_path):
    user, rows = User(tmp_path), jsonl({"messages": dialogue("Q", f"{n}<|end|>!")} for n in range(2))
    letters = user.run("job", "check", data_job(tmp_path, "a.jsonl", rows))
    assert "[[0<|end|>{as text}!<|end|>]]" in letters.out
    assert 'set special_tokens = "tokens"' in letters.err
    job = data_job(tmp_path, "a.jsonl", rows, 'special_tokens = "tokens"')
    assert "[[0<|end|>!<|end|>]]" in user.run("job", "check", job).out
    report = user.report("job", "check", job)
    assert (report["samples"][0]["ids"].count(1), report["warnings"]) == (3, [])


@pytest.mark.parametrize("family", FAMILIES[1:])
@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_a_character_that_the_tokenizer_lacks_is_refused(tmp_path, family, name):
    write_family(tmp_path, family)
    content = "a ☃ b " * 99 if name == "a.txt" else jsonl([{"prompt": "a", "completion": " b ☃"}] * 2)
    with pytest.raises(InputError, match=rf"{name}.*cannot write '☃' \(U\+2603\)"):
        assay.check_job(data_job(tmp_path, name, content))


def test_space_that_the_tokenizer_cannot_write_is_named(tmp_path):
    write_family(tmp_path, "WordPiece")
    assert "'a\\nb' becomes 'a b'" in checked(tmp_path, [{"text": "a\nb"}, {"text": "c d"}]).warnings[0]
