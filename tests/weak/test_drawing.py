from matplotlib.ft2font import FT2Font

from weak_d2.drawing import font_file


def test_a_caption_gets_a_font_that_has_its_letters():
    kana = "\N{HIRAGANA LETTER NO}"  # Of the fonts that come with matplotlib, only STIX has it.
    usual = font_file(frozenset("Möwe"))
    assert usual.endswith("DejaVuSans.ttf")
    assert not FT2Font(usual).get_char_index(ord(kana))
    assert FT2Font(font_file(frozenset(f"a {kana}"))).get_char_index(ord(kana))
    assert font_file(frozenset("a\U0010fffd")) == usual
