"""How much text of each language a model was trained on. Only the ranks are used."""

from xlmindic.config.geometry import GeometryConfig
from xlmindic.models.pretrained import Pretrained

# GiB of CC-100 (Conneau et al., 2020).
_XLM_R = """
ar 28.0 as 0.1 az 6.5 be 4.3 bg 57.5 bn 8.4 bs 0.1 cs 16.3 de 66.6 el 46.9 en 300.8 es 53.3 fr 56.8 gu 1.9
he 31.6 hi 20.2 hr 20.5 it 30.2 kk 6.4 kn 3.3 ky 1.2 mk 4.8 ml 7.6 mr 2.8 ne 3.8 nl 29.3 or 0.6 pa 0.8
pl 44.6 pt 49.1 ro 61.4 ru 278.0 sa 0.3 si 3.6 sk 23.2 sl 10.3 sr 9.1 sv 12.1 sw 1.6 ta 12.2 te 4.7 th 71.7
tr 20.9 ug 0.4 uk 84.6 ur 5.7 uz 0.7 vi 137.3 zh 46.9
"""
# Wikipedia's size in classes that each double the one before (Wu and Dredze, 2020).
_MBERT = """
ar 10 az 7 ba 6 be 8 bg 8 bn 7 bs 7 cs 10 de 12 el 8 en 14 es 12 fr 12 gu 5 he 9 hi 7 hr 8 it 11 kk 7 kn 6
ky 5 mk 7 ml 7 mr 6 ne 5 nl 10 pa 5 pl 11 pt 11 ro 9 ru 12 sk 8 sl 8 sr 9 sv 10 sw 5 ta 7 te 7 th 8 tr 9
tt 6 uk 10 ur 7 uz 6 vi 9 zh 11
"""
_PUBLISHED = {"xlm-roberta-base": _XLM_R, "xlm-roberta-large": _XLM_R, "bert-base-multilingual-cased": _MBERT}


def training_sizes(model: Pretrained, config: GeometryConfig) -> dict[str, float]:
    """From the settings, or else the model's own run, or else what its makers published."""
    words = _PUBLISHED.get(model.name.rpartition("/")[2], "").split()
    published = dict(zip(words[::2], map(float, words[1::2]), strict=True))
    return dict(config.training_sizes.get(model.name) or model.training_sizes or published)
