"""Load a model's config and tokenizer on every rank at once, from one shared cache.

torchrun --nproc-per-node 8 examples/load_on_every_rank.py sentence-transformers/all-MiniLM-L6-v2
"""

import sys

from transformers import AutoTokenizer

from aioresilient.integrations.transformers import safe_from_pretrained, safe_load_config_with_retry


def main(model: str) -> None:
    config = safe_load_config_with_retry(model)
    tokenizer = safe_from_pretrained(AutoTokenizer, model)
    print(f"a {config.model_type} model, for which 'hello' is {tokenizer.encode('hello')}")


if __name__ == "__main__":
    main(sys.argv[1])
