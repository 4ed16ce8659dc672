"""A computer whose one font has only some letters, whatever this one has installed."""

from contextlib import contextmanager

from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from multibox import fonts, lettering

CACHES = (fonts.installed_fonts, fonts._font_for, fonts._warn_once, lettering._foreign_runs)


def block(height):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, height), (1000, height), (1000, 0)):
        pen.lineTo(corner)
    pen.closePath()
    return pen.glyph()


@contextmanager
def only_font(folder, letters, monkeypatch):
    """Each of the letters is a black square, one em wide. A damaged font lies beside it."""
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, letters), "square"))
    builder.setupGlyf({".notdef": block(100), "square": block(1000)})
    builder.setupHorizontalMetrics(dict.fromkeys([".notdef", "square"], (1000, 0)))
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    builder.setupNameTable({"familyName": "Squares", "styleName": "Regular"})
    builder.setupOS2(sTypoAscender=1000)
    builder.setupPost()
    builder.save(folder / "Squares.ttf")
    (folder / "Arial.ttf").write_text("damaged")
    monkeypatch.setattr(fonts, "FONT_FOLDERS", [str(folder)])
    try:
        for cache in CACHES:
            cache.cache_clear()
        yield
    finally:
        for cache in CACHES:
            cache.cache_clear()
