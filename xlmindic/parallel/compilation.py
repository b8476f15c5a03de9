"""Keep compiled programs on disk, so that a resumed run starts in seconds."""

import jax

from xlmindic.files import cache_folder


def use_compilation_cache() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
