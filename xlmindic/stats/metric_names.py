"""What a metric's name tells of it: which way is better, and whether it is a share."""

import functools
import math
import re
from dataclasses import dataclass

_ERROR_RATES = "wer cer ter hter per der eer ser ler mer aer ece fer fpr fnr error errors err unk oov"
_COSTS = """loss ppl perplexity pppl pseudoperplexity nll entropy xent bpc bpb bits mae mse rmse rmsle mape
brier distance divergence kl levenshtein fertility metricx latency time runtime seconds memory"""
_ALSO_NAMES = ("per", "ser", "fer")  # of persons, and of recognising emotion in speech and in faces
_SHARES = """accuracy acc f1 f fscore fmeasure em exact precision recall bleu spbleu sacrebleu chrf rouge
rougel meteor auc auroc auprc map mrr ndcg hits uas las retrieval"""
_SIGNED = """comet bleurt bertscore pearson pearsonr spearman spearmanr kendall correlation corr mcc matthews
kappa r2"""
_GAINS = f"{_SHARES} {_SIGNED}"
_REVERSING = {"neg", "reduction", "drop", "gap"}


@dataclass(frozen=True)
class Metric:
    is_lower_better: bool | None  # None where the name does not say
    is_fraction: bool = True  # kept as a fraction, and shown in percent
    may_pass_one: bool = False  # as an error rate does, with enough insertions
    has_two_readings: bool = False  # its name fits a gain and also a cost
    scale_ends: tuple[float, float] = (-math.inf, math.inf)

    @property
    def sign(self) -> int:
        """Of a difference that is an improvement."""
        return -1 if self.is_lower_better else 1

    @property
    def scale(self) -> int:
        return 100 if self.is_fraction else 1


@functools.cache
def metric_named(name: str) -> Metric:
    """From the words of a name like `WER`, `eval_loss`, `macro-F1` or `BLEU-4`. An arrow overrules them."""
    name = re.sub(r"neg(ative)?\W?log\W?likelihood", "nll", name.lower().replace("_", " "))
    words = {*re.findall(r"[a-z]+\d*", name), *re.findall(r"[a-z]{2,}", name)}
    # "per" is the phone error rate only when it stands alone, unlike in "accuracy per class".
    words -= {"per"} if name.strip(" ↑↓") != "per" else set()
    words -= set(_ALSO_NAMES) if words & set(_GAINS.split()) else set()  # as in "SER accuracy"
    is_gain, is_cost, is_rate = (bool(words & set(each.split())) for each in (_GAINS, _COSTS, _ERROR_RATES))
    is_cost = is_cost or (is_rate and bool(words & {"absolute", "squared", "square"}))
    is_share = bool(words & set(_SHARES.split()) or re.search(r"\b[pr]@\d", name))
    is_gain = is_gain or is_share
    is_signed = bool(words & {*_SIGNED.split(), *_REVERSING})
    lowest = 0 if (is_share or is_rate) and not is_signed else -math.inf
    ends = lowest, 1 if is_gain and not (is_cost or is_rate) else math.inf
    if "↓" in name or "lower is better" in name:
        return Metric(True, is_gain or not is_cost, is_rate, scale_ends=ends)
    if "↑" in name or "higher is better" in name:
        return Metric(False, is_gain or not is_cost, scale_ends=ends)
    is_reversed = (is_gain or is_cost or is_rate) and bool(words & _REVERSING)
    if is_reversed or (is_gain and (is_cost or is_rate)) or name in _ALSO_NAMES:
        return Metric(None, is_gain or not is_cost, is_rate, has_two_readings=True)
    is_lower_better = not is_gain if is_gain or is_cost or is_rate else None
    return Metric(is_lower_better, is_gain or not is_cost, is_rate, scale_ends=ends)
