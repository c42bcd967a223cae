"""A made-up data folder in every corpus's own format, and a tiny untrained BERT."""

import io
import json
import lzma
import string
import tarfile
import zlib

CHAT = ["Do you like dogs?", "Yeah, I have two. Do you?", "No. I like cats more.", "Cats are nice too."]
ROWS = [
    "do you like dogs : EMPTY > yes ## pos_answer",
    "do you like cats : EMPTY > no ## neg_answer",
    "do you like fish : no > let's talk about dogs ## command",
    "i like cats : EMPTY > do you have one ## yes_no_question",
    "what do you like : well > i like dogs ## opinion;pos_answer",
]
MEETING = "a|so we start now.|S|s|s\na|is that fine?|Q|qy|qy\nb|uhhuh.|B|b|b\na|then the|D|s|s\nb|i think so.|S|s|aa\n"
_CIRCA = (
    "question-X\tanswer-Y\tgoldstandard2\nLike dogs?\tI have two.\tYes\nLike cats?\tI sneeze.\tNo\nFish?\tEh.\tOther\n"
)
_TYPED = "\n".join(f"User {1 + at % 2}: {text}" for at, text in enumerate(CHAT))


def _sides(first, second):
    return list(zip([first, second] * 2, CHAT, strict=True))


CORPORA = {
    "ami": {
        "words/a.words.xml": '<r><w starttime="0" endtime="1">Hello</w><w punc="true">.</w><w starttime="9">So</w></r>'
    },
    "ccpe": {"CCPE.txt": "".join(f"{who}\t{text}\t\t\n" for who, text in _sides("SYSTEM", "USER")) + "USER\tOVERALL"},
    "chitchat": {"dataset.json": {"1": {"messages": [[{"text": text}] for text in CHAT]}}},
    "circa": {"scenario0/a.tsv": _CIRCA, "scenario8/a.tsv": _CIRCA.replace("Like", "Reserved")},
    "clinc150": {"data_full.json": {"train": [["set an alarm", "alarm"]]}},
    "convai2_wild": {
        "data_1.json": [{"dialog": [{"sender_class": who, "text": t} for who, t in _sides("Bot", "Human")]}]
    },
    "cornell_movie": {
        "conv/m0.json": {
            "maleLinks": [{"lines": [{"dialogues": [{"text": f"<u>{text}</u>"} for text in CHAT]}]}],
            "femaleLinks": [],
            "crossGenderLinks": [],
        }
    },
    "dbdc3": {"x/en/a.json": {"turns": [{"speaker": who, "utterance": text} for who, text in _sides("S", "U")]}},
    "dstc10_spoken": {
        "val/logs.json": [[{"speaker": who, "text": t} for who, t in _sides("S", "U")[:n]] for n in (4, 2)]
    },
    "fed": {"fed_data.json": [{"context": "\n".join(f"{who}: {text}" for who, text in _sides("System", "User"))}]},
    "hwu64": {"trainset/a.csv": "intent;answer_from_user\nalarm;wake me up\n"},
    "mrda": {f"mrda_data/{split}/a.txt": MEETING * 3 for split in ("train", "val", "test")},
    "personachat": {"a.txt": f"1 your persona: i run .\n2 {CHAT[0]}\t{CHAT[1]}\n3 {CHAT[2]}\t{CHAT[3]}\n"},
    "self_dialogue": {
        "blocked_workers.txt": "bad",
        "corpus/a.csv": "WorkerId,"
        + ",".join(f"Answer.sentence{n}" for n in range(1, 5))
        + "\nbad,spam\nok,"
        + ",".join(f'"{text}"' for text in CHAT),
    },
    "slurp": {"lm.txt": "play music\nplay music\n"},
    "swda": {"swda_data/train/1.txt": "A|I like dogs.|sv\nB|Uh-huh.|b\nB|Why?|qw\nB|Do you have one?|qy\n"},
    "synthetic_persona_chat": {"a.csv": f'Best Generated Conversation\n"{_TYPED}"\n'},
    "topical_chat": {"conversations/a.json": {"1": {"content": [{"message": text} for text in CHAT]}}},
}


def write_data(folder):
    for name, files in CORPORA.items():
        (folder / "corpora" / name).mkdir(parents=True)
        with tarfile.open(folder / "corpora" / name / f"{name}.tar.xz", "w:xz", preset=0) as archive:
            for path, content in files.items():
                raw = (content if isinstance(content, str) else json.dumps(content)).encode()
                member = tarfile.TarInfo(f"{name}/{path}")
                member.size = len(raw)
                archive.addfile(member, io.BytesIO(raw))
    (folder / "midas" / "model_labelled").mkdir(parents=True)
    (folder / "midas" / "human_labelled.txt").write_text("\n".join(ROWS * 2))
    (folder / "midas" / "model_written.txt").write_text("\n".join(f"{n} {row}" for n in range(20) for row in ROWS))
    (folder / "midas" / "model_labelled" / "ccpe.txt").write_text("\n".join(ROWS))
    return folder


def keyed_row(corpus, text=CHAT[1]):
    labels = [["positive_answer"], ["yes_no_question"]]
    return {
        "corpus": corpus,
        "conversation": 0,
        "turn": 1,
        "words": [4, 2],
        "crc": zlib.crc32(text.encode()),
        "labels": labels,
    }


def reply_row(number=1, prompt="do you like cats"):
    user = {"speaker": "user", "segments": ["not much"], "labels": [["negative_answer"]]}
    return {"turns": [{"speaker": "bot", "row": number, "crc": zlib.crc32(prompt.encode())}, user]}


def pack(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lzma.compress("".join(json.dumps(row) + "\n" for row in rows).encode(), preset=0))
    return path


def write_packed(folder):
    """Stands in for the package's `data/`, whose row keys need the real corpora."""

    def call(bot, segments, labels, answer):
        signals = {"answer": answer, "interrupts": answer != "none", "finished": True}
        signals |= {"ending": segments == ["stop"], "ending_over_bot": False}
        user = {"speaker": "user", "segments": segments, "labels": labels, "signals": signals}
        return {"turns": [{"speaker": "bot", "text": bot}, user]}

    calls = [
        row
        for n in range(30)
        for row in (
            call(f"Book it for monday at {n}?", ["yes", "monday is fine"], [["positive_answer"], ["comment"]], "yes"),
            call(f"Book {n}?", ["no thank you"], [["negative_answer"]], "no"),
            call(f"It costs {n}.", ["uh huh"], [["back_channeling"]], "none"),
            call(f"Here are {n} offers.", ["stop"], [["closing"]], "none"),
        )
    ]
    for name in ("written/confirmations", "written/chatbots"):
        pack(folder / f"{name}.jsonl.xz", calls)
    for name in (
        "every_act",
        "task_bots",
        *(f"scenarios_{each}" for each in ("answer", "interrupts", "finished", "ending")),
    ):
        pack(folder / "held_out" / f"{name}.jsonl.xz", calls[:4])
    pack(folder / "held_out" / "not_consent.jsonl.xz", calls[1:4])
    pack(folder / "held_out" / "other_bots.jsonl.xz", [keyed_row("fed")])
    pack(folder / "development" / "other_bots.jsonl.xz", [keyed_row("convai2_wild")])
    pack(folder / "replies" / "socialbot_a.jsonl.xz", [reply_row()])
    (folder / "lines").mkdir()
    (folder / "lines" / "home.txt.xz").write_bytes(lzma.compress(b"Sit down. Now.\nNot me\n", preset=0))
    pack(folder / "labelled" / "chat_a.jsonl.xz", [keyed_row("topical_chat")])
    return folder


def write_bert(folder):
    import torch
    from transformers import BertConfig, BertForMaskedLM, BertTokenizer

    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", *(f"[unused{n}]" for n in range(30)), "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens += [*letters, *(f"##{each}" for each in letters), "do", "you", "like"]
    BertTokenizer({token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    BertForMaskedLM(BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(folder)
    return str(folder)


def train(*arguments):
    """Run `midas-train`. Anything but a clean exit or a reported error is raised."""
    from click.testing import CliRunner

    from midas_training.cli import main

    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
