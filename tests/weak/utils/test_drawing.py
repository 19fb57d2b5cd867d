from matplotlib.ft2font import FT2Font
from PIL import Image

from weak_d2.utils.drawing import Canvas, font_file


def test_a_caption_gets_a_font_that_has_its_letters():
    kana = "\N{HIRAGANA LETTER NO}"  # Of the fonts that come with matplotlib, only STIX has it.
    usual = font_file(frozenset("Möwe"))
    assert usual.endswith("DejaVuSans.ttf")
    assert not FT2Font(usual).get_char_index(ord(kana))
    assert FT2Font(font_file(frozenset(f"a {kana}"))).get_char_index(ord(kana))
    assert font_file(frozenset("a\U0010fffd")) == usual


def test_a_caption_is_not_drawn_as_empty_boxes():
    def drawn(text):
        canvas = Canvas(Image.new("RGB", (320, 40)), 320)
        canvas.caption(text)
        return canvas.image.tobytes()

    assert drawn("\N{HIRAGANA LETTER NO} 0.5") != drawn("\U0010fffd 0.5")
