"""The commands of docs/tpu.md, for one config at the rehearsal's sizes."""

import re
import shlex
import tomllib
from pathlib import Path

from .machines import ROOT, expect

BUCKET = "rehearsal"
STEPS, CHECKPOINT_EVERY = 80, 10
_POLL_SECONDS = 3
_PAGE = ROOT / "docs/tpu.md"
_SIZES = {
    "floors": "[]",
    "corpus.held_out": 0.05,
    "tokenizer.vocab_size": 2000,
    "tokenizer.sample_characters": 200_000,
    "model.hidden_size": 32,
    "model.layers": 1,
    "model.heads": 2,
    "model.ffn_size": 64,
    "pretrain.steps": STEPS,
    "pretrain.warmup_steps": 5,
    "pretrain.batch_size": 16,
    "pretrain.sequence_length": 64,
    "pretrain.checkpoint_every": CHECKPOINT_EVERY,
    "pretrain.log_every": 5,
    "pretrain.held_out_sequences": 4,
    "pretrain.precision": "bfloat16",
    "pretrain.fsdp": 2,
    "geometry.rows": 24,
    "geometry.resamples": 100,
}
_SIZES_IF_SET = {
    "model.embedding_size": 16,
    "model.output_embedding_size": 32,
    "model.attention": "[local]",
    "model.window": 4,
    "pretrain.decay_steps": 20,
    "pretrain.phases": "[{after_step=35, mask_rate=0.15, temperature=2}]",
}
_TASK_SIZES = {"seeds": 1, "steps": 2, "batch_size": 4, "max_length": 64}


class Page:
    def __init__(self, config: Path):
        self.name, self.study = config.stem, tomllib.loads(config.read_text())
        sizes = dict(_SIZES)
        for key, size in _SIZES_IF_SET.items():
            table, _, name = key.partition(".")
            sizes |= {key: size} if name in self.study[table] else {}
        if self.study["pretrain"].get("remat"):  # at full size, such a step would be split too
            sizes["pretrain.microbatches"] = 2
        sizes |= {
            f"tasks.{task}.{key}": size for task in self.study["tasks"] for key, size in _TASK_SIZES.items()
        }
        self._sizes = shlex.join(word for key, size in sizes.items() for word in ("--set", f"{key}={size}"))
        blocks = "".join(re.findall(r"^```sh\n(.*?)^```", _PAGE.read_text(), re.DOTALL | re.MULTILINE))
        lines = re.sub(r"\s*\\\n\s*", " ", blocks).splitlines()
        self._commands = [command for line in lines if (command := line.partition("#")[0].strip())]
        self.unused = set(self._commands)

    def command(self, words: str) -> str:
        """The one command that holds `words`."""
        found = [command for command in self._commands if words in command]
        expect(
            len(found) == 1, f"{_PAGE} has {len(found)} commands with `{words}`, and the rehearsal needs one"
        )
        self.unused -= set(found)
        command = found[0].replace("albert", self.name).replace("BUCKET", BUCKET)
        return f"{command} {self._sizes}" if f"configs/{self.name}.toml" in command else command

    def launch(self, flags: str = "") -> str:
        return self.command("xlmindic launch run").replace(" -- ", f" --poll {_POLL_SECONDS} {flags} -- ", 1)
