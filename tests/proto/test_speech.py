from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midas.speech import spoken


@pytest.mark.parametrize(
    ("ssml", "words"),
    [
        ('<?xml version="1.0"?><speak xml:lang="en">\n  Shall I\n  book it?\n</speak>', "Shall I book it?"),
        ('one<break time="1s"/>two<BREAK/>three', "one two three"),
        ("<p><s>Shall I book it</s><s>It is cheap</s></p>", "Shall I book it\nIt is cheap"),
        ("un<emphasis level='strong'>believ</emphasis>able", "unbelievable"),
        ('<amazon:effect name="whispered">hush</amazon:effect>', "hush"),
        ('the <sub alias="World Wide Web">WWW</sub>, yes?', "the World Wide Web, yes?"),
        ('the <sub alias="World Wide Web">WW', "the World Wide Web"),
        ('<audio src="a.mp3?x=1&amp;y=2"><desc>a cat</desc>purr</audio>ok', "purr ok"),
        ('<mark name="a>b"/>hi<!-- <s>no</s> -->', "hi"),
        ("<speak>Fish &amp; chips, it&apos;s &#163;5 &lt;b&gt;</speak>", "Fish & chips, it's £5 <b>"),
        ("&amp;lt;", "&lt;"),
    ],
)
def test_markup_is_not_words(ssml, words):
    assert spoken(ssml) == words


@pytest.mark.parametrize(
    "text", ["3 < 5 > 2", "AT&T", "R&D&copy", "I <3 you", "a<b and c>d", "mail <al@example.com>", " two\n lines ", ""]
)
def test_plain_text_is_left_alone(text):
    assert spoken(text) == text


def test_speech_cut_anywhere_gives_only_words_said_so_far():
    ssml = (
        '<?xml version="1.0"?><speak>Fish &amp; chips <break time="1 s" strength=\'weak\' />'
        '<!-- note --><prosody rate="slow">for two?</prosody></speak>'
    )
    for cut in range(len(ssml) + 1):
        assert "Fish & chips for two?".startswith(spoken(ssml[:cut])), ssml[:cut]


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_escaped_text_comes_back(text):
    assert spoken(f"<speak>{escape(text)}</speak>").split() == text.split()


@pytest.mark.timeout(60)
@pytest.mark.parametrize("piece", ["<", "<a ", '<a b="', " b=c", "<!--", "&", "<?xml", " ", "a", "<s>", "<sub>"])
def test_repeats_that_would_stall_a_backtracking_pattern(piece):
    assert spoken("hello <a" + piece * 100_000 + "<.").startswith("hello")
